// The ranker renders the figures, escaped. This patches them in, and sends the trial request.
const element = (id) => document.getElementById(id);
const STORED = "adbandit-key";

// The key is never written to disk, so a new tab asks the open ones for it.
const tabs = new BroadcastChannel(STORED);
tabs.onmessage = ({ data }) => {
  const key = sessionStorage.getItem(STORED);
  if (data === null && key && document.body.dataset.state !== "locked") tabs.postMessage(key);
  if (data !== null && !key) {
    sessionStorage.setItem(STORED, data);
    refresh();
  }
};
if (!sessionStorage.getItem(STORED)) tabs.postMessage(null);

function call(path, options = {}) {
  // A header holds bytes, so the key goes as UTF-8.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(STORED) ?? "");
  const headers = bytes.length ? { Authorization: `Bearer ${String.fromCharCode(...bytes)}` } : {};
  return fetch(path, { ...options, headers, signal: AbortSignal.timeout(10000) });
}

// Nodes that stay keep their scrolling and their focus.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [have, want] = [[...old.childNodes], [...fresh.childNodes]];
  want.forEach((node, i) => (have[i] ? patch(have[i], node) : old.append(node)));
  have.slice(want.length).forEach((node) => node.remove());
}

function tell(state, text) {
  document.body.dataset.state = state;
  element("state").textContent = text;
}

function refusal() {
  const key = sessionStorage.getItem(STORED);
  if (key === null) return "";
  if (!key) return "The field is empty.";
  return /^["'‘’“”„«].*["'‘’“”»]$/.test(key) ? "That is not the key. Leave out the quotation marks." : "That is not the key.";
}

async function refresh() {
  let figures;
  try {
    const html = await (await call(location.href)).text();
    figures = new DOMParser().parseFromString(html, "text/html").getElementById("figures");
  } catch {}
  if (!figures) return tell("old", "The ranker does not answer; these figures are old.");
  const locked = "locked" in figures.dataset;
  const selection = getSelection();
  element("login").hidden = !locked;
  element("problem").textContent = locked ? refusal() : "";
  if (!locked && !selection.isCollapsed && selection.containsNode(element("figures"), true)) {
    return tell("paused", "paused while text is selected");
  }
  patch(element("figures"), figures);
  tell(locked ? "locked" : "live", locked ? "locked" : "live");
}

async function rank() {
  try {
    const answer = await call("rank", { method: "POST", body: element("request").value });
    return `${answer.status}\n${JSON.stringify(await answer.json(), null, 2)}`;
  } catch (error) {
    return `No answer: ${error.message}`;
  }
}

element("try")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  element("answer").textContent = await rank();
});
element("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(STORED, element("key").value.replace(/\p{Cc}/gu, "").trim());
  refresh();
});
// A link cannot send the key, so its answer is fetched and then shown.
for (const link of document.querySelectorAll("a[data-keyed]")) {
  link.addEventListener("click", async (event) => {
    if (!sessionStorage.getItem(STORED)) return;
    event.preventDefault();
    const text = await (await call(link.href)).text();
    location.href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  });
}

(async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, 2000);
})();
