English:
  questions:
    - Why did this turbine trip, and is it safe to restart?
    - What did the last inspection find on the blades?
    - Is the lost output covered by the service contract?
  answers:
    - It stopped itself when the gearbox oil ran hot, most likely because the cooler's fan had seized. It should stay off until somebody has climbed up and looked.
    - There is erosion along the leading edge of all three, and a lightning mark near one tip. None of it is structural yet, but the repair should be done before winter.
    - Only in part. The guarantee leaves out hours when the sea was too rough for the crew boat, and those make up about half of the outage.
  follow_up: Right. What can wait until the summer campaign?
  pieces:
    - Unit $n shut down on $date after vibration at the main bearing passed its alarm threshold for the third time.
    - The crew transfer was abandoned at the ladder, with a swell of $decimal feet and the wind backing north-westerly.
    - Drone photographs show pitting and peeled coating over the outer third of the blade.
    - The yaw brakes squeal in light winds, and two neighbours have complained to the council.
    - The grid operator curtailed the whole site overnight, which cost an estimated $big kilowatt-hours.
    - An oil sample, labelled $hex, held more iron and copper than the previous one.
    - Bolts on the lower flange were retorqued and marked, and none had to be replaced.
    - Ice on the anemometer made the controller believe that the air was still, so the rotor idled through a gale.
Chinese:
  questions:
    - 这台风机为什么跳闸？现在重启安全吗？
    - 上次巡检在叶片上发现了什么问题？
    - 损失的发电量在维保合同的赔偿范围内吗？
  answers:
    - 齿轮箱油温过高触发了自动停机，很可能是散热风扇卡死。在有人登塔检查之前，不要重新启动。
    - 三支叶片的前缘都有腐蚀，其中一支的叶尖还有雷击痕迹。目前不影响结构，但最好在入冬前修补。
    - 只能赔一部分。合同不包括因海况恶劣而无法出海的时间，这大约占了停机时间的一半。
  follow_up: 好的。哪些工作可以等到夏季检修再做？
  pieces:
    - ${n}号机组于${date}停机，主轴承振动已经第三次超过报警值。
    - 现场浪高${decimal}英尺，风向转为西北，运维人员未能登上爬梯。
    - 无人机拍摄的照片显示，叶片外侧三分之一有麻点，涂层也有剥落。
    - 偏航刹车在微风时发出尖锐的噪声，附近两户村民已经投诉。
    - 电网调度夜间对全场限电，估计少发${big}千瓦时。
    - 编号${hex}的油样中，铁和铜的含量都比上一次高。
    - 塔筒底部法兰的螺栓已重新紧固并做了标记，无需更换。
    - 风速仪结冰，控制器误以为没有风，结果风轮在大风天里一直空转。
JSON:
  questions:
    - Which units in this feed are producing less than they should? Answer in JSON.
    - Group the alarms in this log by component.
  answers:
    - '{"underperforming": [{"unit": "WTG-07", "expected_kw": 3400, "actual_kw": 2150}], "suspected_cause": "pitch misalignment"}'
    - '{"gearbox": {"count": 5, "codes": [2104, 2117]}, "converter": {"count": 1, "codes": [5530]}, "yaw": {"count": 0, "codes": []}}'
    - '{"defer": ["repaint the tower", "replace the aviation light"], "do_now": ["cooler fan"]}'
  follow_up: Which of those could be put off?
  pieces:
    - '{"unit": "WTG-$n", "ts": "${date}T03:10:00Z", "wind_ms": $decimal, "power_kw": $big, "rpm": $decimal}'
    - '{"alarm": $big, "component": "gearbox", "text": "Oil temperature above limit", "acknowledged": true}'
    - '{"pitch_deg": [$decimal, $decimal, $decimal], "nacelle_heading": $n}'
    - '{"work_order": "$hex", "crew": ["rope access", "electrician"], "hours": $n, "status": "waiting for weather"}'
    - '{"curtailment": {"requested_by": "grid operator", "setpoint_percent": $n, "compensated": false}}'
    - '{"part": "slip ring assembly", "in_stock": 0, "lead_time_days": $n, "supplier": "Nordhavn Drives"}'
code:
  questions:
    - Why does this controller overshoot in gusts?
    - Make the parser in this file reject a frame that is too short.
    - Can this loop miss an alarm?
  answers:
    - "The integral keeps growing while the pitch is at its limit. Clamp it:\n\nstate->integral = fminf(fmaxf(state->integral, -I_MAX), I_MAX);"
    - "if len(frame) < headerSize {\n\treturn Reading{}, fmt.Errorf(\"short frame: %d bytes\", len(frame))\n}"
    - "Yes, when the channel is full the default branch drops it. Block instead, or count what is lost."
  follow_up: Would that be safe to deploy while the units are running?
  pieces:
    - "static float pitch_step(pid_t *state, float error, float dt)\n{\n    state->integral += error * dt;\n    return ${decimal}f * error + state->ki * state->integral;\n}"
    - "func parse(frame []byte) (Reading, error) {\n\trpm := binary.BigEndian.Uint16(frame[$n:])\n\treturn Reading{RPM: float64(rpm) / 100}, nil\n}"
    - "#define OVERSPEED_LIMIT $big /* hundredths of a revolution a minute */\n#define FIRMWARE_CRC 0x${hex}u"
    - "select {\ncase alarms <- alarm:\ndefault:\n\tlog.Printf(\"alarm queue is full\")\n}"
    - "if (wind_speed > CUT_OUT && ++seconds_above > $n) {\n    feather_blades();\n    set_state(STATE_PARKED);\n}"
    - "// Calibrated on $date against the met mast.\nvar anemometerGain = map[string]float64{\"north\": $decimal, \"south\": $decimal}"
