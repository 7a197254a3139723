// The list of runs, and one run with its trace.

import { call, keepUp, runPath, send, toNumber } from "./api.js";
import { asText, badge, button, conversation, facts, fill, h, redraw, relative, when } from "./dom.js";
import { requestList } from "./requests.js";

const STATUSES = ["queued", "running", "waiting", "interrupted", "done", "failed", "cancelled"];
const PAGE = 50;

const row = (run) =>
  h(
    "tr",
    {},
    h("td", {}, h("a", { href: `#/runs/${encodeURIComponent(run.id)}` }, run.id)),
    h("td", {}, run.workflow),
    h("td.wide", {}, run.user),
    h("td", {}, badge(run.status)),
    h("td.wide", {}, when(run.created)),
  );

function table(runs) {
  if (!runs.length) return h("p.empty", {}, "There are no such runs.");
  const head = [["th", "Run"], ["th", "Workflow"], ["th.wide", "User"], ["th", "Status"], ["th.wide", "Started"]];
  const header = h("tr", {}, head.map(([tag, label]) => h(tag, { scope: "col" }, label)));
  return h("table", {}, h("thead", {}, header), h("tbody", {}, runs.map(row)));
}

export function showRuns(main, signal) {
  const options = STATUSES.map((status) => h("option", {}, status));
  const filter = h("select", { ariaLabel: "Status" }, h("option", { value: "" }, "any status"), options);
  const list = h("div.card.flush");
  let befores = [];
  let runs = [];
  const query = () => {
    const given = Object.entries({ limit: PAGE, status: filter.value, before: befores.at(-1) });
    return `runs?${new URLSearchParams(given.filter(([, value]) => value))}`;
  };
  const load = async () => {
    const asked = query();
    const found = await call(asked, { signal });
    if (asked !== query()) return;
    runs = found;
    redraw(list, [runs, runs.map((run) => relative(run.created))], () => table(runs));
    newer.hidden = !befores.length;
    older.hidden = runs.length < PAGE;
  };
  const turnTo = (pages) => {
    befores = pages;
    load().catch(() => {}); // the next regular reading reports it
  };
  const newer = button("", "Newer", () => turnTo(befores.slice(0, -1)), { hidden: true });
  const older = button("", "Older", () => turnTo([...befores, toNumber(runs.at(-1).created)]), { hidden: true });
  filter.onchange = () => turnTo([]);
  const title = h("div.line", {}, h("h1", {}, "Runs"), filter);
  fill(main, h("div.page", {}, title, list, h("div.actions", {}, newer, older)));
  keepUp(signal, load);
}

function overview(run, act) {
  const open = !["done", "failed", "cancelled"].includes(run.status);
  const parts = [["Input", run.input], ["Output", run.output], ["Error", run.error]];
  const cancel = () => confirm("Cancel this run? What it has done stays done.") && act("cancel");
  const actions = [
    ["failed", "interrupted"].includes(run.status) && button("", "Resume", () => act("resume")),
    open && button(".danger", "Cancel run", cancel),
  ].filter(Boolean);
  return [
    h(
      "section.card",
      {},
      badge(run.status),
      h("h1", {}, run.workflow),
      facts(`Run ${run.id}`, run.user && `for ${run.user}`, when(run.created)),
      h("dl", {}, parts.map(([name, value]) => value !== null && [h("dt", {}, name), h("dd", {}, asText(value))])),
      actions.length > 0 && h("div.actions", {}, actions),
    ),
    run.pending.length > 0 && [h("h2", {}, "Waiting"), requestList(run.pending)],
  ];
}

// No script runs in the frame. It shares our origin so that we can size it and keep what was unfolded.
function traceFrame() {
  const frame = h("iframe", { title: "Trace", sandbox: "allow-same-origin" });
  const folds = () => [...(frame.contentDocument?.querySelectorAll("details") ?? [])];
  let opened = [];
  frame.onload = () => {
    const root = frame.contentDocument.documentElement;
    folds().forEach((fold, place) => (fold.open = opened[place] ?? fold.open));
    new ResizeObserver(() => (frame.style.height = `${root.offsetHeight}px`)).observe(root);
  };
  const show = (page) => {
    if (page === frame.srcdoc) return;
    opened = folds().map((fold) => fold.open);
    frame.srcdoc = page;
  };
  return [frame, show];
}

export function showRun(main, id, signal) {
  const [top, talk, [frame, showTrace]] = [h("div"), h("div"), traceFrame()];
  const problem = h("p.notice.bad", { role: "alert", hidden: true });
  let run;
  const act = async (verb) => {
    problem.hidden = true;
    await call(`${runPath(id)}/${verb}`, { body: {} }).catch((error) => (fill(problem, error.message).hidden = false));
  };
  const load = async () => {
    const before = run;
    const now = await call(runPath(id), { signal });
    redraw(top, now, () => overview(now, act));
    if (now.status === "running" || JSON.stringify(now) !== JSON.stringify(before)) {
      showTrace(await (await send(`${runPath(id)}/trace.html`, { signal })).text());
      redraw(talk, await call(`${runPath(id)}/messages`, { signal }), conversation);
    }
    run = now;
  };
  fill(main, h("div.page", {}, top, problem, h("h2", {}, "Trace"), frame, h("h2", {}, "Conversation"), talk));
  keepUp(signal, load, 1000);
}
