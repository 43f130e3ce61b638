"""A FastAPI service. It plays many conversations at once, so each turn's calls use that turn's address and key."""

from fastapi import FastAPI
from openai import AsyncOpenAI
from pydantic import BaseModel

app = FastAPI()
client = AsyncOpenAI(api_key="set for each turn")


class Turn(BaseModel):
    messages: list[dict]
    model: str
    base_url: str
    api_key: str


@app.post("/reply")
async def reply(turn: Turn):
    gateway = client.with_options(base_url=turn.base_url, api_key=turn.api_key)
    prompt = "You answer questions about parcels. Parcel P7 is at the depot in Ghent."
    answer = await gateway.responses.create(model=turn.model, instructions=prompt, input=turn.messages)
    return {"reply": answer.output_text}
