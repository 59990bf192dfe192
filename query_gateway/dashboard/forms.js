// What the user can do to the session that is shown: ask, add or remove a standing query, and see the prompt.

import { call, pathOf } from "./api.js";
import { $, counted, riskOf, write } from "./dom.js";

const PATHS = {
  fast: "computed ahead, through the gate",
  standing: "computed ahead",
  resume: "only the question's tokens ran",
  cold: "the window had to be computed too",
};

let session, onChange, leaving, asking;

export function resetForms(id, whenChanged) {
  leaving?.abort();
  [session, onChange, leaving] = [id, whenChanged, new AbortController()];
  for (const id of ["answer", "answer-note", "ask-error", "add-error", "prompt", "prompt-note"]) write($(id), "");
  $("seen").open = false;
}

export function removeStanding(name) {
  return reporting($("add-error"), leaving.signal, async () => {
    await call("DELETE", pathOf(session, "standing", name));
    $("add").elements.name.focus();
    onChange();
  });
}

async function reporting(place, signal, work) {
  write(place, "");
  try {
    await work();
  } catch (error) {
    if (!signal.aborted) write(place, error.message);
  }
}

function questionIn({ elements }) {
  const choices = elements.choices.value.split(",").map((choice) => choice.trim()).filter(Boolean);
  return { question: elements.question.value.trim() || undefined, choices: choices.length ? choices : undefined };
}

$("ask").onsubmit = async (event) => {
  event.preventDefault();
  asking?.abort();
  const signal = AbortSignal.any([leaving.signal, (asking = new AbortController()).signal]);
  write($("answer"), "");
  write($("answer-note"), "Asking…");
  await reporting($("ask-error"), signal, async () => {
    const started = performance.now();
    const answer = await call("POST", pathOf(session, "query"), questionIn($("ask")), signal);
    const milliseconds = (performance.now() - started).toFixed(1);
    const about = `Version ${answer.version}, ${riskOf(answer)}.`;
    write($("answer"), answer.answer || "(nothing)");
    write($("answer-note"), `${answer.path} path, ${milliseconds} ms: ${PATHS[answer.path]}. ${about}`);
  });
  if ($("ask-error").textContent) write($("answer-note"), "");
};

$("add").onsubmit = (event) => {
  event.preventDefault();
  reporting($("add-error"), leaving.signal, async () => {
    await call("PUT", pathOf(session, "standing", $("add").elements.name.value.trim()), questionIn($("add")));
    $("add").reset();
    onChange();
  });
};

function showPrompt() {
  const { signal } = leaving;
  reporting($("prompt-note"), signal, async () => {
    const answer = await call("POST", pathOf(session, "query"), { explain: true }, signal);
    write($("prompt"), answer.prompt);
    write($("prompt-note"), `Version ${answer.version}, ${counted(answer.prompt_token_ids.length, "token")}.`);
  });
}

$("seen").ontoggle = () => $("seen").open && showPrompt();
$("look-again").onclick = showPrompt;
