const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const REFRESH_MS = 2000, TIMEOUT_MS = 5000;
let timer, newestCall = 0, shownId, answeredAt;

const wantedId = () => new URLSearchParams(location.hash.slice(1)).get("find") ?? "";

function showState(state, label, updates) {
  byId("state").className = `pill ${state}`;
  byId("state").firstChild.textContent = label;
  byId("updates").textContent = updates;
  document.title = `${label} · warmgate`;
  main.classList.toggle("stale", state === "unknown");
}

// Replaces each part that has changed, except one in which the reader has selected text.
function update(view) {
  const selection = getSelection();
  const focusedLink = main.contains(document.activeElement) && document.activeElement.href;
  const old = new Map([...main.children].map((part) => [part.id, part]));
  const parts = [...view.children].map((fresh) => {
    const part = old.get(fresh.id), source = fresh.outerHTML;
    if (!part) return Object.assign(fresh, { source });
    if (part.querySelector("details[open]")) fresh.querySelector("details")?.toggleAttribute("open");
    const isHeld = !selection.isCollapsed && selection.containsNode(part, true);
    part.classList.toggle("held", isHeld);
    return isHeld || part.source === source ? part : Object.assign(fresh, { source });
  });
  for (const part of old.values()) if (!parts.includes(part)) part.remove();
  parts.forEach((part, index) => {
    if (main.children[index] !== part) main.insertBefore(part, main.children[index] ?? null);
  });
  if (focusedLink && !main.contains(document.activeElement)) {
    [...main.querySelectorAll("a")].find((a) => a.href === focusedLink)?.focus({ preventScroll: true });
  }
}

async function fetchView(id, key) {
  try {
    const reply = await fetch(`status/view?${new URLSearchParams({ find: id })}`, {
      headers: key ? { authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    return { status: reply.status, html: await reply.text() };
  } catch {
    return {};
  }
}

async function refresh() {
  clearTimeout(timer);
  const call = ++newestCall, id = wantedId(), key = sessionStorage.getItem("admin_key");
  const { status, html } = await fetchView(id, key);
  if (call !== newestCall) return;
  byId("key").hidden = status !== 401;
  if (status === 401) {
    main.replaceChildren();
    return showState("unknown", key ? "That key was refused" : "This gateway needs its admin key", "");
  }
  timer = setTimeout(refresh, REFRESH_MS);
  if (status !== 200) {
    const problem = status ? `The gateway answered ${status}` : "The gateway does not answer";
    return showState("unknown", problem, answeredAt ? `Last heard at ${answeredAt}. Trying again` : "Trying again");
  }
  if (id !== shownId) {
    main.replaceChildren();
    scrollTo(0, 0);
    byId("find").elements.id.value = shownId = id;
  }
  const template = document.createElement("template");
  template.innerHTML = html; // The gateway has escaped it.
  const view = template.content.firstElementChild;
  update(view);
  answeredAt = `${new Date().toISOString().slice(11, 19)} UTC`;
  showState(view.dataset.state, view.dataset.label, main.querySelector(".held") ? "Paused where text is selected" : "Live");
}

byId("key").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("admin_key", event.target.elements.key.value.trim());
  event.target.reset();
  refresh();
});
byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = new URLSearchParams({ find: event.target.elements.id.value.trim() });
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh); // A hidden tab's timers run late.
refresh();
