English:
  questions:
    - What caused this outage, and how long did customers feel it?
    - Is the second incident the same fault again?
  answers:
    - A certificate on the internal proxy expired overnight, and the retries that followed used up the database's connections. Customers saw failed checkouts for about forty minutes, until the on-call engineer replaced it.
    - No. The symptoms match, but this time a migration locked the orders table while traffic was at its peak. The certificate was valid throughout, and rolling the release back cleared the queue within a few minutes.
    - Alert on certificates two weeks before they expire, and put a limit on retries. Those two changes are cheap, and either would have kept the first incident small.
  follow_up: All right, so what should the team fix first?
  pieces:
    - On $date the error rate at checkout climbed to $n per cent, and the pager woke the engineer on call.
    - The load balancer marked $n hosts as unhealthy, although each of them still answered when asked directly.
    - Retries from the mobile app tripled the traffic, and the connection pool ran dry within a minute.
    - We rolled back release $hex, which made no difference, and lost a quarter of an hour in doing so.
    - About $big requests timed out before anyone noticed that the proxy's certificate had expired.
    - The dashboard looked calm because it averaged over all regions, and only Frankfurt was affected.
    - Support posted a notice on the status page, and promised an update every thirty minutes.
    - Once the replica had caught up, we moved reads back to it and watched the latency settle.
Chinese:
  questions:
    - 这次故障的原因是什么？用户受影响多长时间？
    - 第二次事故是不是同一个问题？
  answers:
    - 内部代理的证书在夜间过期，随后的大量重试耗尽了数据库连接。用户下单失败持续了大约四十分钟，直到值班工程师更换证书。
    - 不是。表现虽然相似，但这次是迁移脚本在流量高峰时锁住了订单表。证书一直有效，回滚版本以后，积压的请求几分钟就处理完了。
    - 先在证书到期前两周发出告警，再给重试次数加上限制。这两项改动成本很低，任何一项都能避免第一次事故扩大。
  follow_up: 好的，那么团队应该先修哪一项？
  pieces:
    - ${date}，下单接口的错误率升到百分之${n}，告警叫醒了值班工程师。
    - 负载均衡把${n}台主机标记为异常，可是直接访问时它们都能正常响应。
    - 手机客户端不断重试，流量变成平时的三倍，连接池一分钟内就被占满。
    - 我们回滚了版本${hex}，情况没有好转，反而耽误了一刻钟。
    - 大约${big}个请求超时之后，才有人发现代理的证书已经过期。
    - 监控面板显示的是所有地区的平均值，所以看不出只有华南机房出了问题。
    - 客服在状态页发布了公告，并承诺每半小时更新一次进展。
    - 从库追上进度以后，我们把读请求切了回去，延迟逐渐恢复正常。
JSON:
  questions:
    - Which service failed first in these logs? Answer in JSON.
    - Count the errors in this batch by their cause.
  answers:
    - '{"first_failure": {"service": "edge-proxy", "error": "certificate has expired", "level": "error"}, "then": ["checkout", "orders-db"], "confidence": "high"}'
    - '{"causes": [{"cause": "upstream timeout", "count": 41}, {"cause": "pool exhausted", "count": 17}, {"cause": "lock wait", "count": 6}], "unexplained": 2}'
    - '{"page": "database team", "because": "every timeout ends at the connection pool", "urgent": true}'
  follow_up: Who should be paged for this?
  pieces:
    - '{"ts": "${date}T03:14:07Z", "level": "error", "service": "edge-proxy", "msg": "certificate has expired", "trace": "$hex"}'
    - '{"service": "checkout", "status": 504, "latency_ms": $big, "retry": $n, "path": "/v2/cart/confirm"}'
    - '{"host": "db-$n.internal", "pool": {"size": 100, "waiting": $n}, "healthy": false}'
    - '{"level": "warn", "msg": "replica is behind", "lag_seconds": $decimal, "region": "eu-central"}'
    - '{"deploy": "$hex", "action": "rollback", "by": "on-call", "succeeded": true}'
    - '{"alert": "HighErrorRate", "labels": {"severity": "page", "team": "payments"}, "value": $decimal}'
code:
  questions:
    - Why does this client make an outage worse?
    - Add a timeout to the health check in this file.
  answers:
    - "It retries at once, and so does every other client. Back off with jitter:\n\ndelay := time.Duration(rand.Int63n(int64(base << attempt)))\ntime.Sleep(min(delay, maxDelay))"
    - "ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)\ndefer cancel()\nif err := db.PingContext(ctx); err != nil {\n\thttp.Error(w, \"not ready\", 503)\n}"
    - "Yes, and only when it is safe:\n\nif req.Method != http.MethodGet {\n\treturn nil, err\n}"
  follow_up: Should writes be left out of the retries?
  pieces:
    - "for attempt := 0; attempt < $n; attempt++ {\n\tresp, err = client.Do(req)\n\tif err == nil {\n\t\tbreak\n\t}\n}"
    - "func healthy(w http.ResponseWriter, r *http.Request) {\n\tif err := db.Ping(); err != nil {\n\t\tw.WriteHeader(500)\n\t}\n}"
    - "// The pool is shared by every handler.\ndb.SetMaxOpenConns($n)\ndb.SetConnMaxLifetime($big * time.Millisecond)"
    - "type Breaker struct {\n\tmu       sync.Mutex\n\tfailures int\n\topenedAt time.Time\n}"
    - "if time.Now().After(cert.NotAfter) {\n\treturn fmt.Errorf(\"certificate %s has expired\", \"$hex\")\n}"
    - "select {\ncase job := <-queue:\n\tgo handle(job)\ncase <-ctx.Done():\n\treturn ctx.Err()\n}"
