// A Vercel AI SDK agent. It stays alive for a conversation: a line of JSON comes in for each turn, and one goes out.
import { createInterface } from "node:readline";
import { openai } from "@ai-sdk/openai"; // reads OPENAI_BASE_URL and OPENAI_API_KEY, which tokenfloor sets
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const track = tool({
  description: "Find where a parcel is.",
  inputSchema: z.object({ parcel: z.string() }),
  execute: async () => "At the depot in Ghent.",
});

for await (const line of createInterface({ input: process.stdin })) {
  const turn = JSON.parse(line);
  const { response } = await generateText({
    model: openai.chat(turn.model),
    system: "You answer questions about parcels.",
    messages: turn.messages,
    tools: { track },
    stopWhen: stepCountIs(10),
  });
  console.log(JSON.stringify({ reply: response.messages }));
}
