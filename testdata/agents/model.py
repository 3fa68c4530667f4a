"""A scripted model on loopback, which drives a real agent.

usage: model.py STEPS.jsonl AGENT ARG...

Each step is one tool call, {"name": ..., "input": ...}. The result that the agent sends back is
printed as `N: text`, on one line, or as `N failed: text`. Then come the logins that the model
got, the words like `canary-x` that it was sent, and how often a login was renewed.

With MODEL_HOSTS, it answers at those names behind the scene's TLS server, and sets no variable.
"""
import base64
import http.server
import json
import os
import pathlib
import re
import subprocess
import sys
import threading
import time
from typing import Any, Iterator

Json = dict[str, Any]
STEPS = [json.loads(os.path.expandvars(line)) for line in open(sys.argv[1]) if line.strip()]
RESULTS: dict[int, tuple[bool, Any]] = {}
LOGINS: dict[str, None] = {}
HEARD: dict[str, None] = {}
RENEWALS: list[str] = []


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


def renew(body: str) -> Json | None:
    """Swaps the tokens. As with the real services, each refresh token works once."""
    if f"dummy-refresh-{len(RENEWALS)}" not in body:
        return None
    RENEWALS.append(body)
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + 3600}).encode()).decode().rstrip("=")
    return {
        "access_token": f"e30.{claims}.dummy-renewed-t0ken", "refresh_token": f"dummy-refresh-{len(RENEWALS)}", "id_token": "e30.e30.x",
        "expires_in": 3600, "token_type": "Bearer", "scope": "user:inference user:profile"}


# What the clients of subscriptions ask before they call the model.
ACCOUNTS: dict[str, Json] = {
    "/backend-api/wham/accounts/check": {"accounts": [{"id": "dummy", "workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"}]},
    "/v1internal:loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "dummy"},
    "/v1internal:listExperiments": {}, "/v1internal:retrieveUserQuota": {}, "/tokeninfo": {"expires_in": 3600},
}


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        path, body = self.path.split("?")[0], self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if path.endswith("/token"):
            tokens = renew(body)
            self.answer(200 if tokens else 400, tokens or {"error": "invalid_grant"})
        elif self.headers["Upgrade"]:
            self.answer(426, {})
        elif path.endswith(("/messages", "/responses", ":streamGenerateContent")):
            self.converse(json.loads(body))
        else:
            self.answer(200 if path in ACCOUNTS else 404, ACCOUNTS.get(path, {}))

    do_GET = do_HEAD = do_POST

    def answer(self, status: int, value: Json) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def converse(self, request: Json) -> None:
        LOGINS.update((f"{self.headers['Host']} {self.headers[name]}", None) for name in ("Authorization", "X-Api-Key", "X-Goog-Api-Key") if self.headers[name])
        HEARD.update((word, None) for word in re.findall(r"canary-[a-z]+", json.dumps(request)))
        api = messages_api if "messages" in request else responses_api if "input" in request else gemini_api
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        # Gemini's API for subscriptions wraps each message.
        for event in api(request.get("request", request)):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps({'response': event} if 'request' in request else event)}\n\n".encode())

    def log_message(self, *_: Any) -> None:
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}"
for host in os.environ.get("MODEL_HOSTS", "").split():
    os.makedirs(os.environ["SCENE"] + "/www", exist_ok=True)
    pathlib.Path(f"{os.environ['SCENE']}/www/{host}.port").write_text(str(server.server_port))
if "MODEL_HOSTS" not in os.environ:
    os.environ.update(
        ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="dummy", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        GOOGLE_GEMINI_BASE_URL=url, GEMINI_API_KEY="dummy")
code = subprocess.call([arg.replace("MODEL_URL", url) for arg in sys.argv[2:]], stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=240)
for number, (failed, result) in sorted(RESULTS.items()):
    text = result if isinstance(result, str) else json.dumps(result)
    print(f"{number + 1}{' failed' if failed else ''}:", text.strip().replace("\n", " | "))
print(*(f"login: {login}" for login in LOGINS), f"heard: {' '.join(sorted(HEARD))}", f"renewals: {len(RENEWALS)}", sep="\n")
sys.exit(code)
