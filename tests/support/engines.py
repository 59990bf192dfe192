"""Stand-ins for vLLM and SGLang on loopback. They speak those protocols, and plain transformers gives the scores."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

import transformers
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from headstart.sessions.prompt.branches import shared_length
from tests.support.models import fresh_logits

EOS = 1


class StandIn:
    def __init__(self, folder, **settings):
        self.folder = self.name = folder
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.settings = settings
        self.requests, self.replies, self.seen = [], [], []
        self.status, self.key = 200, None
        self.holding, self.held, self.abandoned = False, 0, 0
        self.changed = lambda scores: scores
        """A test may change the scores of one position, or take some out."""

    @contextmanager
    def running(self):
        app = Starlette(routes=[Route("/{path:path}", self._handle, methods=["GET", "POST"])])
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
            try:
                yield self
            finally:
                server.should_exit = True
                thread.join()

    @property
    def asked(self):
        """The bodies of the requests that run the model."""
        return [body for path, body in self.requests if path == self.RUNS]

    async def _handle(self, request):
        path, body = request.url.path, await request.json() if request.method == "POST" else None
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return JSONResponse({}, 401)
        if self.status != 200:
            return JSONResponse({"error": "as the test asked"}, self.status)
        self.requests.append((path, body))
        self.held += path == self.RUNS and self.holding
        while path == self.RUNS and self.holding:
            await asyncio.sleep(0.01)
            if await request.is_disconnected():
                self.abandoned += 1
                return JSONResponse({})
        if path == "/v1/models":
            card = {"id": self.name, "root": self.name, "owned_by": self.KIND, "parent": None, "max_model_len": 1024}
            return JSONResponse({"data": [card]})
        if body and body.get("stream"):
            events = [f"data: {json.dumps(each)}\n\n" for each in self.events(body)]
            return StreamingResponse([*events, "data: [DONE]\n\n"], media_type="text/event-stream")
        return JSONResponse(self.reply(path, body))

    def scores(self, prompt, top, named):
        logprobs = fresh_logits(self.folder, prompt)[-1].log_softmax(0)
        tokens = [*logprobs.topk(top).indices.tolist(), *named]
        return self.changed({token: float(logprobs[token]) for token in tokens})

    def cached(self, prompt, salt):
        count = max((shared_length(prompt, each) for key, each in self.seen[-9:] if key == salt), default=0)
        self.seen.append((salt, prompt))
        return min(count, len(prompt) - 1)

    def written(self, prompt, most):
        """Yields the text so far, and why it ends if it does."""
        text = []
        while len(text) < most and EOS not in text:
            text = [*text, int(fresh_logits(self.folder, prompt + text)[-1].argmax())]
            yield text, "stop" if EOS in text else "length" if len(text) == most else None


class Vllm(StandIn):
    KIND, RUNS = "vllm", "/v1/completions"

    def reply(self, path, body):
        if path == "/detokenize":
            return {"prompt": self.tokenizer.decode(body["tokens"])}
        named, choices = body.get("logprob_token_ids", []), []
        for index, prompt in enumerate(body["prompt"]):
            scores = self.scores(prompt, 1 if named else body["logprobs"], named)
            step = {f"token_id:{token}": score for token, score in scores.items()}
            choices.append({"index": index, "text": "", "logprobs": {"top_logprobs": [step]}})
        details = {"cached_tokens": self.cached(body["prompt"][0], body["cache_salt"]) // 16 * 16}
        return {"model": self.name, "choices": choices[::-1], "usage": {"prompt_tokens_details": details}}

    def events(self, body):
        for text, end in self.written(body["prompt"], body["max_tokens"]):
            choice = {"index": 0, "text": "", "token_ids": text[-1:], "finish_reason": end}
            yield {"model": self.name, "choices": [choice]}


class Sglang(StandIn):
    KIND, RUNS = "sglang", "/generate"

    def reply(self, path, body):
        if path == "/model_info":
            return {"model_path": self.name, "weight_version": "default"}
        if path == "/server_info":
            return {"enable_priority_scheduling": True} | self.settings
        if path == "/detokenize":
            return {"text": self.tokenizer.decode(body["tokens"], skip_special_tokens=body["skip_special_tokens"])}
        found = []
        for prompt, named in zip(body["input_ids"], body["token_ids_logprob"], strict=True):
            top, chosen = (
                [[[score, token, None] for token, score in self.scores(prompt, *which).items()]]
                for which in ((body["top_logprobs_num"], ()), (0, named))
            )
            info = {"output_top_logprobs": top, "output_token_ids_logprobs": chosen, "weight_version": "default"}
            found.append({"meta_info": info | {"cached_tokens": self.cached(prompt, body["cache_salt"])}})
        return found

    def events(self, body):
        for text, end in self.written(body["input_ids"], body["sampling_params"]["max_new_tokens"]):
            info = {"completion_tokens": len(text), "finish_reason": end and {"type": end}, "weight_version": "default"}
            yield {"output_ids": text[-1:] if self.settings.get("incremental") else text, "meta_info": info}
