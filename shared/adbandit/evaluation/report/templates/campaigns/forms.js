
// The campaigns' forms come with the figures, so their events are caught at the document.
function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest(selector);
    if (target) handle(target, event);
  });
}

async function problemsOf(answer) {
  const detail = (await answer.json().catch(() => null))?.detail;
  return Array.isArray(detail) ? detail : [{ loc: [], msg: `The ranker answered ${answer.status}` }];
}

// Gives the campaign, or the problems.
async function post(values, button) {
  button.disabled = true;
  element("editor").dataset.busy = "";
  try {
    const answer = await call(location.href, { method: "POST", body: JSON.stringify(values) }, PATIENT);
    return answer.ok ? { saved: await answer.json() } : { problems: await problemsOf(answer) };
  } catch {
    return { problems: [{ loc: [], msg: "The ranker does not answer, so this may not have been saved" }] };
  } finally {
    button.disabled = false;
    delete element("editor").dataset.busy;
  }
}

const isChanged = (input) => (input.options ? !input.selectedOptions[0].defaultSelected : input.value !== input.defaultValue);

function say(text, style = "") {
  Object.assign(element("saved"), { textContent: text, className: style });
}

on("input", "#campaign", () => {
  element("editor").dataset.edited = "";
  say("");
});

on("submit", "#campaign", async (form, event) => {
  event.preventDefault();
  const inputs = [...form.querySelectorAll("[name]")];
  const isNew = form.hasAttribute("data-new");
  const sent = inputs.filter((input) => isNew || isChanged(input));
  const values = sent.map((input) => [input.name, input.type === "checkbox" ? input.checked : input.value]);
  const typed = () => JSON.stringify(inputs.map((input) => input.value));
  const before = typed();
  say("Saving…");
  const { saved, problems = [] } = await post(Object.fromEntries(values), form.querySelector("button"));
  const general = new Set(problems);
  for (const input of inputs) {
    const own = problems.find(({ loc }) => loc[0] === "body" && loc[1] === input.name);
    const note = element(`${input.name}-problem`);
    if (!note) continue;
    note.textContent = own?.msg ?? "";
    input.ariaInvalid = own ? "true" : null;
    for (const one of problems) if (own && one.loc[1] === input.name) general.delete(one);
  }
  if (!saved) {
    element("editor").dataset.edited = "";
    form.querySelector("[aria-invalid]")?.focus();
    return say(["Not saved", ...[...general].map(({ msg }) => msg)].join(". ") + ".", "warning");
  }
  if (isNew) return location.assign(`campaign?${new URLSearchParams({ id: saved.id })}`);
  // What was sent is the new starting point. What was typed meanwhile stays.
  for (const [name, value] of values) {
    const input = element(`${name}-input`);
    if (!input.options) input.defaultValue = value;
    else for (const option of input.options) option.defaultSelected = option.value === value;
  }
  if (typed() === before) {
    form.reset();
    delete element("editor").dataset.edited;
  }
  say("Saved. It reaches all rankers within five seconds.");
  refresh();
});

on("click", "#pause", async (button) => {
  const { problems = [] } = await post({ paused: button.value === "pause" }, button);
  getSelection().removeAllRanges(); // or the page would hold still
  const note = element("pause-problem");
  if (note) note.textContent = problems.map(({ msg }) => `${msg}.`).join(" ");
  refresh();
});

// A link cannot send the key.
on("click", "#download", async (link, event) => {
  event.preventDefault();
  let problems = [];
  try {
    const answer = await call(link.href, {}, PATIENT);
    if (!answer.ok) problems = await problemsOf(answer);
    else Object.assign(document.createElement("a"), { href: URL.createObjectURL(await answer.blob()), download: link.download }).click();
  } catch {
    problems = [{ msg: "The ranker does not answer" }];
  }
  element("download-problem").textContent = problems.map(({ msg }) => `${msg}.`).join(" ");
});
