const [view, state, form] = ["main", "#state", "form"].map((name) => document.querySelector(name));
let timer;

function show(text, live) {
  state.textContent = text;
  state.className = live ? "good" : "bad";
  view.classList.toggle("stale", !live);
}

async function refresh() {
  clearTimeout(timer);
  const key = sessionStorage.getItem("admin_key");
  try {
    const reply = await fetch("status/view", {
      headers: key ? { authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.timeout(10000),
    });
    form.hidden = reply.status !== 401;
    if (reply.status === 401) {
      view.replaceChildren();
      return show(key ? "That key was refused" : "This gateway needs its admin key", false);
    }
    if (!reply.ok) throw new Error();
    const html = await reply.text();
    // The gateway has escaped it. Replacing it would clear what the reader is about to copy.
    if (getSelection().isCollapsed) view.innerHTML = html;
    show("Live", true);
  } catch {
    show("The gateway does not answer. Trying again", false);
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, 2000);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("admin_key", form.elements.key.value.trim());
  form.reset();
  refresh();
});
refresh();
