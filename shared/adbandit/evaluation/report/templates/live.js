// The ranker renders the figures, escaped. This patches them in, and sends the trial request.
const element = (id) => document.getElementById(id);
const STORED = "adbandit-key";
const PATIENT = 120000; // milliseconds, for a statement or a change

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

function call(path, options = {}, wait = 10000) {
  // A header holds bytes, so the key goes as UTF-8.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(STORED) ?? "");
  const headers = bytes.length ? { Authorization: `Bearer ${String.fromCharCode(...bytes)}` } : {};
  return fetch(path, { ...options, headers, signal: AbortSignal.timeout(wait) });
}

// Nodes that stay keep their scrolling and their focus. What a script has written is `data-own`.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-own") && old.id === fresh.id) return;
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

let [asked, shown] = [0, 0];

async function refresh() {
  const turn = ++asked;
  let fresh;
  try {
    const html = await (await call(location.href, {}, location.pathname.endsWith("/bills") ? PATIENT : undefined)).text();
    fresh = new DOMParser().parseFromString(html, "text/html");
  } catch {}
  if (turn < shown) return; // it is from before a change that is shown already
  shown = turn;
  const figures = fresh?.getElementById("figures");
  if (!figures) return tell("old", "The ranker does not answer; these figures are old.");
  const locked = "locked" in figures.dataset;
  const selection = getSelection();
  element("login").hidden = !locked;
  element("problem").textContent = locked ? refusal() : "";
  if (!locked && !selection.isCollapsed && selection.containsNode(element("figures"), true)) {
    return tell("paused", "paused while text is selected");
  }
  const { edited, busy } = element("editor").dataset;
  if (busy !== undefined) return;
  patch(element("figures"), figures);
  // A form outlasts an outage, and is left alone while it has unsaved changes.
  for (const id of edited === undefined ? ["above", "editor"] : []) {
    if (fresh.getElementById(id).hasChildNodes()) patch(element(id), fresh.getElementById(id));
  }
  tell(locked ? "locked" : "live", locked ? "locked" : "still" in figures.dataset ? "" : "live");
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
  if (!document.hidden && !("still" in element("figures").dataset)) await refresh();
  setTimeout(poll, 2000);
})();
