// One request, and the ways to decide it.

import { call, keepUp, parse, runPath } from "./api.js";
import { asText, button, conversation, facts, fill, h, redraw, runLink, when } from "./dom.js";

export const KINDS = { approval: "Approval", gate: "Review", unknown: "Unknown outcome" };
const OUTCOMES = {
  approved: "Approved",
  rejected: "Rejected",
  settled: "Marked as done",
  retried: "Marked as not done",
  expired: "Nobody decided in time",
  void: "Withdrawn, because the run was cancelled",
};

export const titleOf = (request) => request.tool ?? request.question;

const table = (values, show = (_, value) => asText(value)) =>
  Object.keys(values).length
    ? h("dl", {}, Object.entries(values).map(([name, value]) => [h("dt", {}, name), h("dd", {}, show(name, value))]))
    : h("p.muted", {}, "There are no details.");

const rows = (text) => Math.min(10, text.split("\n").length + Math.floor(text.length / 60));

function field(label, required) {
  const input = h("textarea", { rows: 2, maxLength: 10000, required });
  return [h("label", {}, label, input), input];
}

class Decision {
  constructor(request, me) {
    this.request = request;
    this.me = me;
    this.details = h("div");
    this.controls = h("div.controls");
    this.problem = h("p.notice.bad", { role: "alert", hidden: true });
    this.offer();
  }

  get obstacle() {
    const { approvers } = this.request;
    if (!this.me.may_review) return "A reviewer has to decide this.";
    return approvers.length && !approvers.includes(this.me.id) && `Only ${approvers.join(", ")} may decide this.`;
  }

  offer() {
    const { request } = this;
    this.problem.hidden = true;
    if (request.status !== "pending") return this.conclude();
    fill(this.details, table(request.arguments));
    if (this.obstacle) return fill(this.controls, h("p.notice", {}, this.obstacle));
    const choices =
      request.kind === "unknown"
        ? [button("", "It happened", () => this.settle()), button("", "It did not happen", () => this.retry())]
        : [
            button(".primary", "Approve", () => this.send("approve", {})),
            request.editable.length > 0 && button("", "Edit", () => this.edit()),
            button(".danger", "Reject", () => this.reject()),
          ];
    const alive = request.alive && h("p.notice", {}, "The call is still running, and may settle this itself.");
    fill(this.controls, alive, h("div.actions", {}, choices));
  }

  conclude(edited) {
    const { status, by, reason, arguments: asked } = this.request;
    const text = `${OUTCOMES[status]}${by ? ` by ${by}` : ""}${edited ? ", with these edits" : ""}.`;
    const tone = ["approved", "settled", "retried"].includes(status) ? ".good" : "";
    const outcome = h(`p.notice.outcome${tone}`, { role: "status", tabIndex: -1 }, text, reason && ` Reason: ${reason}`);
    fill(this.details, table(edited ?? asked));
    fill(this.controls, outcome);
    return outcome;
  }

  // A second step: some fields, a button that decides, and a way back.
  ask(fields, style, label, decide) {
    const back = () => {
      this.offer();
      this.controls.querySelector("button")?.focus();
    };
    const confirm = button(style, label, () => form.reportValidity() && decide());
    const form = h("form", {}, fields, h("div.actions", {}, confirm, button("", "Back", back)));
    form.addEventListener("keydown", (event) => event.key === "Escape" && back());
    fill(this.controls, form);
    form.querySelector("textarea, button").focus();
  }

  edit() {
    const { arguments: values, editable } = this.request;
    const boxes = new Map();
    const show = (name, value) => {
      if (!editable.includes(name)) return asText(value);
      const box = h("textarea", { value: asText(value), rows: rows(asText(value)), ariaLabel: name });
      boxes.set(name, { box, before: box.value }); // as the box holds it, which changes line ends
      return box;
    };
    const read = ([name, value]) => {
      const { box, before } = boxes.get(name) ?? {};
      if (!box || box.value === before) return [name, value];
      try {
        return [name, typeof value === "string" ? box.value : parse(box.value)];
      } catch {
        if (value === null) return [name, box.value];
        box.focus();
        throw new Error(`${name} must be written in the same form as before, such as ${JSON.stringify(value)}.`);
      }
    };
    fill(this.details);
    this.ask(table(values, show), ".primary", "Approve with edits", () => {
      try {
        this.send("approve", { arguments: Object.fromEntries(Object.entries(values).map(read)) });
      } catch (error) {
        this.complain(error);
      }
    });
  }

  reject() {
    const [label, reason] = field("Why not? The assistant is told.", true);
    this.ask(label, ".danger", "Reject", () => this.send("reject", { reason: reason.value }));
  }

  settle() {
    const [label, result] = field("What was the result, such as a receipt number? The assistant is told.", false);
    const read = () => (/^\s*[[{]/.test(result.value) ? parse(result.value) : result.value || "It happened.");
    this.ask(label, ".primary", "Mark as done", () => {
      try {
        this.send("settle", { result: read() });
      } catch {
        this.complain(new Error("A result that starts with a bracket must be valid JSON."));
      }
    });
  }

  retry() {
    const warning = h("p.notice", {}, "It will be run again. If it did happen after all, it happens twice.");
    this.ask(warning, ".primary", "Run it again", () => this.send("retry", {}));
    this.controls.querySelector("button:last-child").focus(); // a held Enter key must not confirm
  }

  complain(error) {
    fill(this.problem, error.message).hidden = false;
  }

  async send(verb, body) {
    if (this.sending) return;
    this.sending = this.problem.hidden = true;
    this.controls.ariaBusy = "true";
    try {
      this.request = await call(`requests/${this.request.id}/${verb}`, { body });
      this.conclude(body.arguments).focus();
      dispatchEvent(new Event("decided"));
    } catch (error) {
      this.complain(error);
    } finally {
      this.sending = false;
      this.controls.ariaBusy = "false";
    }
  }

  // Somebody else may decide while it is open here.
  update(request) {
    if (this.sending || this.request.status !== "pending" || request.status === "pending") return;
    this.request = request;
    this.conclude();
  }
}

export function showRequest(pane, id, me, signal) {
  const talk = h("div");
  let decision;
  keepUp(signal, async () => {
    const request = await call(`requests/${encodeURIComponent(id)}`, { signal });
    if (!decision) {
      decision = new Decision(request, me);
      const heading = h("h1", { tabIndex: -1 }, titleOf(request));
      const card = h(
        "section.card",
        {},
        h(`span.badge.${request.kind}`, {}, KINDS[request.kind]),
        heading,
        request.tool && h("p.question", {}, request.question),
        facts(
          request.workflow,
          request.user && `for ${request.user}`,
          when(request.created),
          request.expires && ["expires ", when(request.expires)],
          runLink(request.run_id),
        ),
        decision.details,
        decision.controls,
        decision.problem,
      );
      fill(pane, h("a.back", { href: "#/requests" }, "← Inbox"), card, h("h2", {}, "Conversation"), talk);
      heading.focus();
    }
    decision.update(request);
    redraw(talk, await call(`${runPath(request.run_id)}/messages`, { signal }), conversation);
  });
}
