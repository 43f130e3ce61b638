English:
  questions:
    - Why is this shipment late, and who bears the cost of the delay?
    - Can the second consignment still make Friday's sailing?
  answers:
    - The container was held at customs because the packing list and the invoice gave different weights. The shipper prepared both papers, so storage at the terminal falls on the shipper, though the carrier has agreed to waive the first three days.
    - It can, provided that the truck reaches the gate by Wednesday noon. The goods are packed and sealed, but the certificate for the wooden pallets is still missing.
    - Tell them that the goods are safe, give the new date of arrival, and offer to send the most urgent cartons by air at our expense.
  follow_up: I see. What do I tell the customer in the meantime?
  pieces:
    - The vessel left Rotterdam on $date with $n containers of ours on board, two days behind its schedule.
    - Customs held the consignment because the declared weight of $big kilograms did not match the packing list.
    - The driver waited $n minutes at the gate, and was then sent away for want of a booking reference.
    - Three cartons arrived crushed, and the warehouse noted the damage on the delivery receipt before signing it.
    - Storage at the terminal is free for the first week, after which it is charged daily for each container.
    - Fog closed the river to large ships, so the cargo was moved by barge and then by rail to Basel.
    - The refrigerated unit held its temperature throughout, according to the logger sealed inside the door.
    - Our broker has asked the supplier for a corrected invoice, quoting booking $hex, and expects it tomorrow.
Chinese:
  questions:
    - 这批货为什么晚到？延误的费用由谁承担？
    - 第二批货还赶得上星期五的船吗？
  answers:
    - 装箱单和发票上的重量不一致，集装箱因此被海关扣留。两份单据都是发货人准备的，所以码头堆存费应由发货人承担，不过船公司同意免收头三天的费用。
    - 赶得上，前提是卡车在星期三中午之前进港。货物已经装箱加封，但是木托盘的熏蒸证明还没有拿到。
    - 告诉客户货物完好，说明新的到港日期，并提出把最急用的几箱改走空运，运费由我们负担。
  follow_up: 明白了。这段时间我该怎么跟客户解释？
  pieces:
    - 货轮于${date}离开宁波港，船上有我们的${n}个集装箱，比原定计划晚了两天。
    - 申报重量为${big}公斤，与装箱单不符，海关因此暂扣了这批货物。
    - 司机在闸口等了${n}分钟，最后因为没有预约号被要求离开。
    - 有三个纸箱到货时已经压坏，仓库在签收之前把破损情况写在了回单上。
    - 码头第一周免收堆存费，此后每个集装箱按天计费。
    - 大雾导致航道封闭，货物只好先用驳船转运，再经铁路送往重庆。
    - 根据封在箱门内的记录仪，冷藏箱全程温度正常。
    - 报关行已经请供应商按订舱号${hex}重开发票，预计明天收到。
JSON:
  questions:
    - Where is each container in this feed now? Answer in JSON.
    - List the extra charges in this statement.
  answers:
    - '{"containers": [{"number": "TFLU4402917", "at": "Rotterdam", "state": "customs hold"}, {"number": "TFLU8810362", "at": "Basel", "state": "delivered"}], "late": 1}'
    - '{"extras": [{"charge": "storage", "days": 4, "usd": 340}, {"charge": "inspection", "usd": 185}, {"charge": "waiting time", "usd": 60}], "total_usd": 585}'
    - '{"dispute": "waiting time", "because": "the terminal cancelled the slot, and the driver was on time"}'
  follow_up: Is any of those worth disputing?
  pieces:
    - '{"container": "TFLU$big", "event": "gate_in", "port": "NLRTM", "on": "$date", "sealed": true}'
    - '{"booking": "$hex", "cartons": $n, "gross_kg": $decimal, "goods": "bicycle frames"}'
    - '{"vessel": "Northern Heron", "position": {"lat": $decimal, "lon": $decimal}, "knots": $n}'
    - '{"charge": "storage", "days": $n, "amount_usd": $big, "payer": "shipper", "disputed": false}'
    - '{"customs": {"status": "held", "reason": "weight does not match the packing list"}, "released_on": null}'
    - '{"leg": $n, "modes": ["barge", "rail", "truck"], "expected_arrival": "$date"}'
code:
  questions:
    - Why does this quote come out too low for bulky parcels?
    - Make the tracking call in this file handle a missing shipment.
  answers:
    - "It charges by weight alone. Take the greater of the two:\n\nconst volumetric = (box.length * box.width * box.height) / 5000;\nconst chargeable = Math.max(box.weightKg, volumetric);"
    - "const response = await fetch(trackingUrl(id));\nif (response.status === 404) {\n  return { id, state: \"unknown\", events: [] };\n}\nreturn response.json();"
    - "For a minute at most:\n\ncache.set(id, shipment, { ttl: 60_000 });"
  follow_up: Can we cache those lookups?
  pieces:
    - "export function quote(box: Box, zone: Zone): number {\n  const base = zone.ratePerKg * box.weightKg;\n  return Math.max(base, $decimal);\n}"
    - "async function track(id: string) {\n  const response = await fetch(trackingUrl(id));\n  return (await response.json()) as Shipment;\n}"
    - "interface Leg {\n  from: string;\n  to: string;\n  mode: \"sea\" | \"rail\" | \"road\";\n  hours: number;\n}"
    - "// Heavy pallets go on the floor.\nconst ordered = pallets.filter((p) => p.weightKg < $big).sort((a, b) => b.weightKg - a.weightKg);"
    - "if (daysAtPort > $n) {\n  charges.push({ kind: \"storage\", amount: daysAtPort * dailyRate });\n}"
    - "it(\"finds booking $hex\", () => {\n  expect(arrivalOf(booking)).toEqual(new Date(\"$date\"));\n});"
