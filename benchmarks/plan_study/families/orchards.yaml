English:
  questions:
    - What is wrong with the trees in these field notes?
    - Going by this report, when should we start picking?
  answers:
    - The olive spots on the leaves and the cracked fruit point to scab, which spread during the wet spell after blossom. The lower rows are worst, since the air there hardly moves.
    - Start with the south slope in about ten days. Sugar is rising steadily and the pips have turned brown, but the flesh is still firm enough to store. The shaded rows by the stream will need a further week, so keep some pickers back for them.
    - Rake up the fallen leaves this autumn and open the crowns when you prune. The fungus spends the winter on the ground, and it needs damp leaves to take hold.
  follow_up: Good. How do we keep it from coming back next year?
  pieces:
    - We walked row $n on $date and found olive spots on the undersides of the younger leaves.
    - A late frost caught the blossom in the hollow, where cold air gathers on still, clear nights.
    - The beekeeper brought $n hives, and the bees worked well whenever the wind dropped.
    - After thinning, each spur carries a single apple, which should give larger fruit and spare the branches.
    - The drip line by the stream was blocked with silt, and the saplings there had begun to wilt.
    - Last season this block gave $big kilograms, of which nearly a fifth went for juice.
    - Traps caught few codling moths this week, so we have put off spraying and will count again on Monday.
    - Grafts on the dwarfing rootstock have taken, though hares have stripped the bark from several.
Chinese:
  questions:
    - 从这些田间记录来看，果树出了什么问题？
    - 按照这份报告，我们应该什么时候开始采摘？
  answers:
    - 叶片上的褐色斑点和开裂的果实说明是黑星病，花后连续阴雨使病害扩散。坡下几行通风不好，所以最严重。
    - 大约十天以后先摘南坡。糖度在稳步上升，种子已经变成褐色，果肉仍然够硬，适合贮藏。溪边背阴的几行还要再等一周，请留一部分人手。
    - 今年秋天把落叶清理干净，修剪时让树冠通风透光。病菌在地面越冬，叶面潮湿时才容易侵染。
  follow_up: 好。明年怎样才能防止复发？
  pieces:
    - 我们在${date}查看了第${n}行，发现嫩叶背面有褐色斑点。
    - 洼地在晴朗无风的夜里容易积聚冷空气，那里的花受了晚霜的冻害。
    - 养蜂人运来${n}箱蜜蜂，只要风一停，授粉就很顺利。
    - 疏果以后每根短枝只留一个苹果，这样果子更大，树枝也不会压断。
    - 溪边的滴灌管被泥沙堵住，附近的幼树已经开始萎蔫。
    - 这块地去年收了${big}公斤，其中将近五分之一用来榨汁。
    - 本周诱捕到的食心虫很少，所以暂缓喷药，星期一再数一次。
    - 矮化砧木上的嫁接苗已经成活，不过有几棵被野兔啃掉了树皮。
JSON:
  questions:
    - Which blocks need water, by these readings? Answer in JSON.
    - Sum up the harvest in this file by variety.
  answers:
    - '{"water_now": [{"block": "south slope", "moisture": 14.2, "hours": 6}, {"block": "nursery", "moisture": 16.8, "hours": 3}], "can_wait": ["stream", "hollow"]}'
    - '{"harvest": [{"variety": "Boskoop", "kg": 18400, "first_class": 0.71}, {"variety": "Topaz", "kg": 12950, "first_class": 0.83}], "total_kg": 31350, "for_juice_kg": 5600}'
    - '{"plant_more": "Topaz", "because": "more of it is first class, and it needed no spraying against scab"}'
  follow_up: Which variety should we plant more of?
  pieces:
    - '{"sensor": "$hex", "block": "south slope", "soil_moisture": $decimal, "depth_cm": $n}'
    - '{"picked_on": "$date", "variety": "Boskoop", "bins": $n, "net_kg": $big, "grade": "first"}'
    - '{"weather": {"low_c": $decimal, "rain_mm": $decimal, "frost": false}, "station": "hollow"}'
    - '{"trap": $n, "pest": "codling moth", "caught": $n, "action": null}'
    - '{"row": $n, "tasks": ["prune", "thin", "mow"], "note": "hares have been at the young bark"}'
    - '{"variety": "Topaz", "brix": $decimal, "firmness_kg": $decimal, "ready": true}'
code:
  questions:
    - Why does this query count some bins twice?
    - Write a query on these tables for the driest block.
  answers:
    - "The join to sprays repeats each bin. Test for one instead:\n\nSELECT b.block_id, SUM(b.net_kg)\nFROM bins b\nWHERE EXISTS (SELECT 1 FROM sprays s WHERE s.block_id = b.block_id)\nGROUP BY b.block_id;"
    - "SELECT block_id, AVG(soil_moisture) AS mean_moisture\nFROM readings\nWHERE taken_at > now() - interval '1 day'\nGROUP BY block_id\nORDER BY mean_moisture\nLIMIT 1;"
    - "One is enough:\n\nCREATE INDEX readings_by_time ON readings (taken_at, block_id);"
  follow_up: Does that need an index?
  pieces:
    - "CREATE TABLE readings (\n  block_id integer REFERENCES blocks(id),\n  soil_moisture numeric(4, 1) NOT NULL,\n  taken_at timestamptz DEFAULT now()\n);"
    - "SELECT b.block_id, SUM(b.net_kg)\nFROM bins b\nJOIN sprays s ON s.block_id = b.block_id\nWHERE b.picked_on >= '$date'\nGROUP BY b.block_id;"
    - "INSERT INTO bins (block_id, variety, net_kg) VALUES ($n, 'Topaz', $decimal);"
    - "-- Saplings are not counted until they bear fruit.\nUPDATE trees SET bearing = true WHERE planted_year < 2022 AND row_number = $n;"
    - "CREATE VIEW frost_nights AS\n  SELECT station_id, COUNT(*) AS nights\n  FROM weather\n  WHERE low_c < 0\n  GROUP BY station_id;"
    - "DELETE FROM readings WHERE sensor_id = '$hex' AND soil_moisture > $big;"
