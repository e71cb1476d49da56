// The ranker renders the figures, escaped. This swaps them in, and sends the trial request.
const element = (id) => document.getElementById(id);

function call(path, options = {}) {
  const key = element("key")?.value;
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  return fetch(path, { ...options, headers, signal: AbortSignal.timeout(10000) });
}

async function refresh() {
  try {
    const html = await (await call("./")).text();
    const figures = new DOMParser().parseFromString(html, "text/html").getElementById("figures");
    const locked = "locked" in figures.dataset;
    // Replacing the text would undo a selection that the reader is about to copy.
    if (!element("figures").contains(getSelection().anchorNode) || getSelection().isCollapsed) {
      element("figures").replaceWith(figures);
    }
    if (element("login")) element("login").hidden = !locked;
    element("state").textContent = !locked ? "live" : element("key")?.value ? "wrong key" : "";
  } catch {
    element("state").textContent = "The ranker does not answer; these figures are old.";
  }
}

async function rank() {
  try {
    const answer = await call("rank", { method: "POST", body: element("request").value });
    return `${answer.status}\n${JSON.stringify(await answer.json(), null, 2)}`;
  } catch (error) {
    return `No answer: ${error.message}`;
  }
}

element("try").addEventListener("submit", async (event) => {
  event.preventDefault();
  element("answer").textContent = await rank();
});
element("login")?.addEventListener("submit", (event) => {
  event.preventDefault();
  refresh();
});

(async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, 2000);
})();
