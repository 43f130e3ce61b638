// An agent for Node 18 or later, with no packages. It reads one turn as JSON, and prints its answer as JSON.
import { json } from "node:stream/consumers";

const turn = await json(process.stdin);
const system = `You answer questions about parcels, ${turn.params.tone}. It is now ${turn.clock}.`;
const tools = [{
  type: "function",
  function: {
    name: "track",
    description: "Find where a parcel is.",
    parameters: { type: "object", properties: { parcel: { type: "string" } }, required: ["parcel"] },
  },
}];

async function ask(messages) {
  const response = await fetch(`${turn.base_url}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${turn.api_key}`, "content-type": "application/json" },
    body: JSON.stringify({ model: turn.model, max_tokens: 500, tools, messages }),
  });
  if (!response.ok) throw new Error(`HTTP ${response.status}: ${await response.text()}`);
  return (await response.json()).choices[0].message;
}

const added = [];
while (true) {
  const message = await ask([{ role: "system", content: system }, ...turn.messages, ...added]);
  added.push(message);
  if (!message.tool_calls?.length) break;
  for (const call of message.tool_calls) {
    const { parcel } = JSON.parse(call.function.arguments);
    added.push({ role: "tool", tool_call_id: call.id, content: turn.data.parcels[parcel] ?? "No such parcel." });
  }
}
console.log(JSON.stringify({ reply: added }));
