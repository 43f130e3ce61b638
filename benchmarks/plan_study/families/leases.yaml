English:
  questions:
    - What notice must the tenant give, and what is owed on leaving early?
    - Does this amendment change who pays for repairs?
  answers:
    - The tenant must give written notice before the break date, and the notice counts only once it has been received. On leaving early, rent stays due until the premises are let again, together with the landlord's reasonable costs of finding a new tenant.
    - Only in part. The landlord keeps the roof and the structure, while the tenant now pays for glass, heating and anything that its own visitors damage. The cap on the service charge is unchanged.
    - I would ask for a schedule of condition with photographs before signing, since without one the tenant could be charged for wear that was already there.
  follow_up: Thanks. Is there anything that I should ask for before we sign?
  pieces:
    - Clause $n. The Tenant shall pay the rent in equal instalments on the first working day of each month, without deduction or set-off.
    - Either party may end this lease by giving not less than $n days' written notice, which takes effect when it is received.
    - The Landlord shall keep the roof, foundations and outer walls in good repair, save for damage caused by the Tenant or its visitors.
    - A deposit of $big euros is held in a separate account, and is returned with interest once the keys have been handed back.
    - The premises may be used as offices only, and no part may be sublet without consent, which shall not be unreasonably withheld.
    - If the building is made unfit for use by fire or flood, the rent is suspended until it has been reinstated.
    - The service charge for the year beginning $date shall not exceed the previous year's by more than $n per cent.
    - On leaving, the Tenant shall remove its fittings, make good any holes and leave the floors swept clean.
Chinese:
  questions:
    - 承租人需要提前多久通知？提前退租要承担哪些费用？
    - 这份补充协议有没有改变维修费用由谁承担？
  answers:
    - 承租人必须事先书面通知，并且以出租人收到通知之日为准。提前退租的，在房屋重新租出之前仍须支付租金，还要承担出租人另找租客的合理费用。
    - 只改了一部分。屋顶和主体结构仍由出租人负责，玻璃、供暖设备以及访客造成的损坏改由承租人承担，物业费的上限没有变化。
    - 建议签约前要求附上带照片的房屋现状清单，否则原有的磨损也可能算到承租人头上。
  follow_up: 谢谢。签约之前我还应该提出什么要求？
  pieces:
    - 第${n}条：承租人应于每月第一个工作日足额支付租金，不得扣减或者抵销。
    - 任何一方提前${n}日书面通知对方，即可解除本合同，通知自送达之日起生效。
    - 出租人负责屋顶、地基和外墙的维修，但因承租人或其访客造成的损坏除外。
    - 押金${big}元存入专用账户，交还钥匙后连同利息一并退回。
    - 房屋仅限办公使用，未经出租人同意不得转租，出租人也不得无故拒绝。
    - 因火灾或者水灾导致房屋无法使用的，修复完成之前暂停计算租金。
    - 自${date}起的年度物业费，涨幅不得超过上一年度的百分之${n}。
    - 退租时，承租人应当拆除自行添置的设施，修补墙面，并将地面打扫干净。
JSON:
  questions:
    - Which of these units are behind with the rent? Answer in JSON.
    - And which leases in this export end within the year?
  answers:
    - '{"in_arrears": [{"unit": "B-14", "owed_eur": 2380, "months": 2}, {"unit": "C-03", "owed_eur": 910, "months": 1}], "total_owed_eur": 3290, "next_step": "send reminders"}'
    - '{"ending": [{"unit": "A-22", "ends_on": "2026-08-31", "renewal_offered": true}, {"unit": "B-07", "ends_on": "2026-11-30", "renewal_offered": false}]}'
    - '{"first": "B-14", "because": "it owes the most, and its deposit no longer covers the debt"}'
  follow_up: Which tenant should I call first?
  pieces:
    - '{"unit": "B-$n", "tenant": "Harbour Dental", "monthly_rent_eur": $big, "paid_until": "$date", "in_arrears": false}'
    - '{"lease_id": "$hex", "starts_on": "$date", "term_months": $n, "break_clause": null}'
    - '{"unit": "A-$n", "deposit": {"amount": $big, "currency": "EUR", "held_by": "escrow"}}'
    - '{"event": "rent_review", "on": "$date", "index": "consumer prices", "rise_percent": $decimal}'
    - '{"unit": "C-$n", "floor_area_m2": $decimal, "uses": ["office", "storage"], "sublet": true}'
    - '{"invoice": $big, "kind": "service_charge", "status": "overdue", "reminders_sent": $n}'
code:
  questions:
    - Is there a bug in how this module works out a part month's rent?
    - Write a test for the late fee in this one.
  answers:
    - "Yes, it takes every month to have thirty days.\n\ndef part_month(rent, start):\n    days = monthrange(start.year, start.month)[1]\n    return rent * (days - start.day + 1) / days"
    - "def test_no_fee_within_grace_period():\n    lease = Lease(rent=Decimal(900), grace_days=5)\n    assert late_fee(lease, days_late=5) == 0\n    assert late_fee(lease, days_late=6) > 0"
    - "Round once, at the end:\n\ntotal = sum(lines).quantize(CENT, rounding=ROUND_HALF_UP)"
  follow_up: Where should the rounding go?
  pieces:
    - "def part_month(rent, start):\n    days_left = $n - start.day + 1\n    return round(rent * days_left / 30, 2)"
    - "def late_fee(lease, days_late):\n    if days_late <= lease.grace_days:\n        return 0\n    return min($big, lease.rent * $decimal / 100)"
    - "class Lease:\n    def __init__(self, rent, grace_days=$n):\n        self.rent = rent\n        self.grace_days = grace_days"
    - "def arrears(payments, due):\n    # Refunds are negative, so they add to the debt.\n    paid = sum(p.amount for p in payments if p.cleared)\n    return max(0, due - paid)"
    - "for unit in building.units:\n    if unit.lease and unit.lease.ends_on < date.fromisoformat(\"$date\"):\n        notices.append(renewal_notice(unit))"
    - "DEPOSIT_MONTHS = $n\nREVIEW_DATES = [date(year, 1, 1) for year in range(2026, 2031)]"
