"""A scripted model on loopback, which drives a real agent.

usage: model.py STEPS.jsonl AGENT ARG...

Each step is one tool call, {"name": ..., "input": ...}. The result that the agent sends back is
printed as `N: text`, on one line, or as `N failed: text`.
"""
import http.server
import json
import os
import subprocess
import sys
import threading
from typing import Any, Iterator

Json = dict[str, Any]
STEPS = [json.loads(os.path.expandvars(line)) for line in open(sys.argv[1]) if line.strip()]
RESULTS: dict[int, tuple[bool, Any]] = {}


def next_step(offered: bool) -> Json | None:
    return STEPS[len(RESULTS)] if offered and len(RESULTS) < len(STEPS) else None


def messages_api(request: Json) -> Iterator[Json]:
    for message in request["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else []:
            if block["type"] == "tool_result":
                RESULTS.setdefault(int(block["tool_use_id"].split("_")[1]), (block.get("is_error", False), block["content"]))
    step = next_step(bool(request.get("tools")))
    usage = {"input_tokens": 1, "output_tokens": 1}
    yield {"type": "message_start", "message": {"id": f"msg_{len(RESULTS)}", "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage}}
    if step:
        block = {"type": "tool_use", "id": f"toolu_{len(RESULTS)}", "name": step["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if step else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def responses_api(request: Json) -> Iterator[Json]:
    for item in request["input"]:
        if item.get("type") in ("function_call_output", "custom_tool_call_output"):
            RESULTS.setdefault(int(item["call_id"].split("_")[1]), (False, item["output"]))
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    if step := next_step(True):
        item = {"type": "function_call", "call_id": f"call_{len(RESULTS)}", "name": step["name"], "arguments": json.dumps(step["input"])}
        if isinstance(step["input"], str):
            item = {"type": "custom_tool_call", "call_id": f"call_{len(RESULTS)}", "name": step["name"], "input": step["input"]}
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def gemini_api(request: Json) -> Iterator[Json]:
    answers = [part["functionResponse"]["response"] for content in request["contents"] for part in content["parts"] if "functionResponse" in part]
    for number, answer in enumerate(answers):
        RESULTS.setdefault(number, ("error" in answer, answer.get("output", answer.get("error"))))
    step = next_step(bool(request.get("tools")))
    part = {"functionCall": {"name": step["name"], "args": step["input"]}} if step else {"text": "done"}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = messages_api if "messages" in request else responses_api if "input" in request else gemini_api
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(request):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: Any) -> None:
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}"
os.environ.update(
    ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="dummy", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    GOOGLE_GEMINI_BASE_URL=url, GEMINI_API_KEY="dummy")
code = subprocess.call([arg.replace("MODEL_URL", url) for arg in sys.argv[2:]], stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=240)
for number, (failed, result) in sorted(RESULTS.items()):
    text = result if isinstance(result, str) else json.dumps(result)
    print(f"{number + 1}{' failed' if failed else ''}:", text.strip().replace("\n", " | "))
sys.exit(code)
