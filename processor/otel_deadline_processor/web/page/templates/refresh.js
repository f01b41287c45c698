// Fetches this page again every five seconds, and patches the parts that are marked data-live. The forms lie outside
// those parts, and unchanged nodes stay in place, so typing, a selection and the scroll position are left alone.
const EVERY = 5000, PATIENCE = 15000;

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName) return shown.replaceWith(fresh);
  if (shown.nodeType !== Node.ELEMENT_NODE) return void (shown.data = fresh.data);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const before = [...shown.childNodes], after = [...fresh.childNodes];
  after.forEach((node, index) => (before[index] ? patch(before[index], node) : shown.append(node)));
  before.slice(after.length).forEach(node => node.remove());
}

// Rows change places as their verdicts change, so what has the focus is known by where it leads.
function identity(element) {
  return element.getAttribute("href") ?? element.closest("details")?.id;
}

function show(page) {
  const focused = document.activeElement, wanted = identity(focused), part = focused.closest("[data-live]");
  for (const details of document.querySelectorAll("details[id]")) {
    page.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  for (const shown of document.querySelectorAll("[data-live]")) patch(shown, page.getElementById(shown.id));
  document.title = page.title;
  if (part && !(focused.isConnected && identity(focused) === wanted)) {
    const moved = [...part.querySelectorAll("a, summary")].find(each => identity(each) === wanted);
    moved ? moved.focus({ preventScroll: true }) : focused.blur();
  }
}

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const reply = await fetch(location.origin + location.pathname + location.search, {
      headers: { Accept: "text/html" },
      signal: AbortSignal.timeout(PATIENCE),
    });
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (document.body.dataset.page === "error") return location.reload();
    show(page);
    stale.hidden = true;
  } catch {
    stale.hidden = document.body.dataset.page === "error";
  }
  setTimeout(refresh, EVERY);
}

setTimeout(refresh, EVERY);
