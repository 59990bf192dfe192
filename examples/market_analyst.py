"""A market analyst that looks prices up through a tool, on the official `openai` client.

headstart serve --model HuggingFaceTB/SmolLM2-1.7B-Instruct
headstart replay SPY.csv
python examples/market_analyst.py "How has SPY done lately?"
"""

import json
import os
import sys
from typing import Any

from openai import OpenAI

from headstart.client import Client, HeadstartError

URL, KEY = os.environ.get("HEADSTART_URL", "http://127.0.0.1:8000"), os.environ.get("HEADSTART_API_KEY")
MAX_TURNS = 4
TOOL: Any = {
    "type": "function",
    "function": {
        "name": "get_prices",
        "description": "Gets a symbol's latest price and its recent change.",
        "parameters": {"type": "object", "properties": {"symbol": {"type": "string"}}, "required": ["symbol"]},
    },
}


def get_prices(symbol: object) -> dict[str, object]:
    try:
        with Client(URL, KEY) as client:
            first, *_, last = client.window(str(symbol)).bars
    except (HeadstartError, ValueError) as error:
        return {"error": str(error)}
    change = f"{last.close / first.close - 1:+.2%} since {first.time.date()}"
    return {"symbol": symbol, "price": last.close, "change": change}


def main(question: str) -> None:
    chat = OpenAI(base_url=f"{URL}/v1", api_key=KEY or "none").chat.completions
    messages: list[Any] = [
        {"role": "system", "content": "You are a market analyst. Look prices up, and never guess them."},
        {"role": "user", "content": question},
    ]
    for _ in range(MAX_TURNS):
        reply = chat.create(model="headstart", messages=messages, tools=[TOOL], temperature=0, max_tokens=120)
        messages.append(message := reply.choices[0].message)
        if (usage := reply.usage) and usage.prompt_tokens_details:
            print(
                f"({usage.prompt_tokens_details.cached_tokens} of {usage.prompt_tokens} tokens cached)", file=sys.stderr
            )
        if not message.tool_calls:
            return print(message.content)
        for call in message.tool_calls:
            assert call.type == "function"
            result = json.dumps(get_prices(json.loads(call.function.arguments).get("symbol")))
            print(f"{call.function.name}({call.function.arguments}) -> {result}", file=sys.stderr)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    sys.exit(f"The model gave no answer in {MAX_TURNS} turns.")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "How has SPY done lately?")
