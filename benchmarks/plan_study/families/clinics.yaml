English:
  questions:
    - Which of this week's appointments have to be moved, and why?
    - Does the referral in this letter have everything that the specialist asked for?
    - Summarise what the patient was told at the last visit.
  answers:
    - Four appointments fall in the hours when the treatment room is being repainted. Two of them can go to Dr Okonkwo's list on Thursday, and the others need a telephone call.
    - The letter gives the history and the present medication, but the latest blood results are not attached, and the cardiology department will send it back without them.
    - She was advised to keep a diary of her symptoms, to halve the evening dose, and to come back in a month unless the dizziness got worse.
    - I would ring rather than write, since two earlier reminders by text went unanswered.
  follow_up: Thanks. Who should I get in touch with first?
  pieces:
    - The patient attended on $date complaining of breathlessness on the stairs, which had come on over about $n days.
    - Blood pressure was slightly raised at the first reading and normal when repeated after ten minutes' rest.
    - Reception noted that the interpreter had been booked for the wrong afternoon, so the consultation was postponed.
    - A repeat prescription for $n tablets was sent electronically to the pharmacy on Castlegate.
    - The physiotherapist reports steady improvement, and suggests hydrotherapy twice a week until the spring.
    - The vaccine fridge reached $decimal degrees overnight, and its contents were quarantined pending the manufacturer's advice.
    - Insurer's reference $hex covers the scan but not the follow-up, which the patient has agreed to pay for.
    - No allergies are recorded, although her daughter recalls a rash after penicillin in childhood.
    - Of $big letters sent last year, roughly one in twenty came back undelivered.
Chinese:
  questions:
    - 这周哪些预约需要改期？原因是什么？
    - 这封转诊信里，专科医生要的材料都齐了吗？
    - 请概括一下上次就诊时医生的嘱咐。
  answers:
    - 有四个预约正好赶上治疗室粉刷，其中两个可以改到周四上午，另外两位患者需要电话联系。
    - 信里写了病史和目前的用药，但是没有附上最近的验血结果，心内科多半会退回来。
    - 医生让她每天记录症状，晚上的药量减半，如果头晕没有加重，一个月以后再来复查。
    - 建议直接打电话，因为前两次短信提醒都没有回音。
  follow_up: 谢谢。我应该先联系谁？
  pieces:
    - 患者于${date}来诊，自述上楼时气短，已经持续${n}天左右。
    - 第一次测量血压略高，休息十分钟后复测正常。
    - 前台发现翻译的时间约错了，这次门诊只好推迟。
    - 续开的处方共${n}片，已经通过系统发送到街口的药房。
    - 康复师认为恢复情况良好，建议每周做两次水疗，一直坚持到开春。
    - 疫苗冰箱夜间温度升到${decimal}度，里面的药品已经封存，等待厂家答复。
    - 保险单号${hex}可以报销检查费，复诊的费用由患者自己承担。
    - 病历中没有过敏记录，不过她女儿记得她小时候打青霉素起过疹子。
JSON:
  questions:
    - Which slots in this schedule are double booked? Answer in JSON.
    - List the results in this export that are out of range.
    - Give the unpaid invoices, oldest first.
  answers:
    - '{"conflicts": [{"room": "Treatment 2", "start": "09:40", "patients": ["P-20418", "P-33107"]}], "free_slots": 6}'
    - '{"abnormal": [{"test": "ferritin", "value": 9, "unit": "ug/L", "flag": "low"}, {"test": "HbA1c", "value": 51, "flag": "high"}]}'
    - '{"contact_first": "P-20418", "by": "telephone", "because": "the appointment is tomorrow morning"}'
  follow_up: Which of those is the most urgent?
  pieces:
    - '{"resourceType": "Appointment", "id": "$hex", "status": "booked", "minutesDuration": $n, "start": "${date}T09:40:00Z"}'
    - '{"observation": {"code": "2276-4", "display": "Ferritin"}, "valueQuantity": {"value": $decimal, "unit": "ug/L"}}'
    - '{"patient": "P-$big", "language": "Portuguese", "needsInterpreter": true, "missedVisits": $n}'
    - '{"invoice": $big, "issued": "$date", "lines": [{"item": "consultation", "price": $decimal}], "paid": false}'
    - '{"note": "Patient asked for a later slot because of the school run", "author": "reception"}'
    - '{"medication": "ramipril", "dose_mg": $n, "repeats_left": 2, "pharmacy": null}'
    - '{"rota": {"monday": ["Okonkwo", "Lindqvist"], "tuesday": ["Haddad"]}, "week": $n}'
code:
  questions:
    - Why does this query list cancelled appointments as well?
    - Add a check to this class, so that two bookings cannot overlap.
    - What is wrong with the reminder job in this file?
  answers:
    - "The filter is in the join, so it keeps every row. Move it:\n\nWHERE a.status <> 'cancelled'\n  AND a.starts_at >= CURRENT_DATE;"
    - "if (existing.stream().anyMatch(slot::overlaps)) {\n    throw new BookingConflictException(slot.getRoom());\n}"
    - "It compares local time with UTC. Use the clinic's zone:\n\nZonedDateTime now = ZonedDateTime.now(clinic.getZoneId());"
  follow_up: How would I test that change?
  pieces:
    - "SELECT p.surname, a.starts_at\nFROM patients p\nLEFT JOIN appointments a ON a.patient_id = p.id AND a.status <> 'cancelled'\nLIMIT $n;"
    - "public Appointment book(Patient patient, Slot slot) {\n    Appointment appointment = new Appointment(patient, slot);\n    return repository.save(appointment);\n}"
    - "@Scheduled(cron = \"0 0 7 * * MON-FRI\")\nvoid sendReminders() {\n    repository.findDueBefore(LocalDateTime.now().plusHours($n)).forEach(sms::send);\n}"
    - "-- Migration $hex\nALTER TABLE prescriptions ADD COLUMN reviewed_on DATE DEFAULT '$date';"
    - "/** The fee for a missed visit, which is waived the first time. */\nprivate static final BigDecimal NO_SHOW_FEE = new BigDecimal(\"$decimal\");"
    - "@Test\nvoid rejectsUnknownPatient() {\n    assertThrows(NotFoundException.class, () -> service.find(${big}L));\n}"
