// Signs in, and shows the page that the address names.

import { call, keepToken, keepUp, token } from "./api.js";
import { fill, h } from "./dom.js";
import { MOST_LISTED, showRequests } from "./requests.js";
import { showRun, showRuns } from "./runs.js";

const main = document.querySelector("main");
const part = (id) => document.getElementById(id);
let me = null;
let page = new AbortController();
let waiting = null;
let onWaiting = null;

function turnPage() {
  page.abort();
  page = new AbortController();
  onWaiting = null;
  part("trouble").hidden = true;
  document.querySelector("nav").hidden = !me;
  part("sign-out").hidden = !(me && token());
  fill(part("me"), me?.id);
  return page.signal;
}

async function readWaiting(signal) {
  waiting = await call(`requests?limit=${MOST_LISTED}`, { signal });
  const count = `${waiting.length}${waiting.length === MOST_LISTED ? "+" : ""}`;
  fill(part("count"), count).hidden = !waiting.length;
  document.title = waiting.length ? `(${count}) Toolweave` : "Toolweave";
  onWaiting?.(waiting);
}

function route() {
  const signal = turnPage();
  const [, section, escaped = ""] = location.hash.split("/");
  const id = decodeURIComponent(escaped);
  part("to-runs").ariaCurrent = section === "runs" ? "page" : null;
  part("to-requests").ariaCurrent = section === "runs" ? null : "page";
  if (section !== "runs") onWaiting = showRequests(main, id, me, signal);
  else if (id) showRun(main, id, signal);
  else showRuns(main, signal);
  if (waiting) onWaiting?.(waiting);
  keepUp(signal, () => readWaiting(signal));
}

function showSignIn() {
  const refused = Boolean(token());
  keepToken(null);
  me = waiting = null;
  turnPage();
  document.title = "Toolweave";
  const secret = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const stay = h("input", { type: "checkbox" });
  const form = h(
    "form.card.sign-in",
    {},
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "Whoever runs this service can give you a token."),
    h("label", {}, "Token", secret),
    h("label.check", {}, stay, "Stay signed in on this device"),
    refused && h("p.notice.bad", { role: "alert" }, "That token is not valid."),
    h("button.primary", {}, "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    keepToken(secret.value.trim(), stay.checked);
    start();
  };
  fill(main, form);
  secret.focus();
}

function start() {
  // The link that `toolweave serve` prints. A fragment is never sent to a server.
  if (location.hash.startsWith("#token=")) {
    keepToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/requests");
  }
  const signal = turnPage();
  keepUp(signal, async () => {
    me = await call("me", { signal });
    route();
  });
}

addEventListener("hashchange", () => (me && !location.hash.startsWith("#token=") ? route() : start()));
addEventListener("signed-out", showSignIn);
addEventListener("decided", () => readWaiting(page.signal).catch(() => {}));
part("sign-out").onclick = () => {
  keepToken(null);
  showSignIn();
};
start();
