// Why the job failed, and why its attempts did.

import { byId, element, facts, keyed, show } from "./dom.js";
import { openLog } from "./logs.js";

export function showErrors({ failure }, errors) {
  byId("errors-section").hidden = !failure && !errors.length;
  show(
    "failure",
    failure,
    () => failure && [element("b", failure.message), ...explanation(failure)],
  );
  show("errors", errors, () => errors.map(attemptError));
}

function attemptError(error) {
  const place = element(
    "span.faint",
    `${error.task}, attempt ${error.number + 1}, on ${error.node}: `,
  );
  const item = element("details", element("summary", place, error.message), explanation(error));
  return keyed(error.id, item);
}

function explanation({ traceback, task, path, offset, record, log_tail }) {
  return [
    traceback && element("pre", traceback.trimEnd()),
    facts([
      ["Task", task && logButton(task)],
      ["Input", path && (offset === undefined ? path : `${path}, offset ${offset}`)],
      ["Record", record],
      ["Log ends", log_tail],
    ]),
  ];
}

function logButton(task) {
  const button = element("button", `${task} (show its log)`);
  button.value = task;
  return button;
}

byId("errors-section").addEventListener("click", ({ target }) => {
  if (target.matches("button")) openLog(target.value);
});
