// The waiting requests, beside the one that is open.

import { KINDS, showRequest, titleOf } from "./decision.js";
import { asText, facts, fill, h, redraw, relative, when } from "./dom.js";

export const MOST_LISTED = 200;

function item(request, open) {
  const glance = Object.entries(request.arguments).map(([name, value]) => `${name}: ${asText(value)}`);
  const link = h(
    "a",
    { href: `#/requests/${request.id}`, ariaCurrent: request.id === open ? "true" : null },
    h("span.line", {}, h("strong", {}, titleOf(request)), h(`span.badge.${request.kind}`, {}, KINDS[request.kind])),
    h("span.glance", {}, glance.join(", ").slice(0, 200)),
    facts(request.workflow, request.user && `for ${request.user}`, when(request.created)),
  );
  return h("li", {}, link);
}

export const requestList = (requests, open) => h("ul.requests", {}, requests.map((each) => item(each, open)));

// Returns the function that takes the waiting requests whenever they have been read.
export function showRequests(main, open, me, signal) {
  const list = h("section.list", { ariaLabel: "Waiting requests" });
  const pane = h("div.pane");
  fill(main, h(`div.split${open ? ".open" : ""}`, {}, list, pane));
  if (open) showRequest(pane, open, me, signal);
  return (waiting) => {
    if (!open) fill(pane, waiting.length > 0 && h("p.empty", {}, "Choose a request to decide it."));
    redraw(list, [waiting, waiting.map((request) => relative(request.created))], () => [
      h("h2", {}, "Waiting, oldest first"),
      waiting.length ? requestList(waiting, open) : h("p.empty", {}, "Nothing is waiting."),
      waiting.length === MOST_LISTED && h("p.muted", {}, "More appear as these are decided."),
    ]);
  };
}
