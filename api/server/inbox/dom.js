// Builds elements. Text only ever becomes a text node, so nothing stored can turn into markup.

import { toNumber } from "./api.js";

// Control characters, and those that reorder or hide text, could make an argument look like another.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff\ud800-\udfff\u{e0000}-\u{e007f}]/gu;

const visible = (text) => text.replace(UNSEEN, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

export function fill(element, ...children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return element;
}

export function h(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, children);
}

// Draws again only when the data has changed, and keeps the keyboard's place among the links.
export function redraw(element, data, draw) {
  const drawn = JSON.stringify(data);
  if (element.drawn === drawn) return;
  const focused = element.contains(document.activeElement) && document.activeElement.href;
  fill(element, draw(data)).drawn = drawn;
  [...element.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
}

// The second click of a double click would land on whatever the first has put under the pointer.
export const button = (name, label, onclick, properties = {}) =>
  h(`button${name}`, { type: "button", onclick: (event) => event.detail > 1 || onclick(), ...properties }, label);

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const badge = (status) => h(`span.badge.${status}`, {}, status);

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export function relative(seconds) {
  const ahead = toNumber(seconds) - Date.now() / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ahead) >= size) ?? [];
  if (!unit) return ahead > 5 ? "in under a minute" : "just now";
  return new Intl.RelativeTimeFormat("en").format(Math.trunc(ahead / size), unit);
}

export const when = (seconds) =>
  h("time", { title: new Date(toNumber(seconds) * 1000).toLocaleString() }, relative(seconds));

export const facts = (...parts) => h("p.facts", {}, parts.filter(Boolean).map((part) => h("span", {}, part)));

export const runLink = (id) => h("a", { href: `#/runs/${encodeURIComponent(id)}` }, `Run ${id}`);

export function conversation(messages) {
  if (!messages.length) return h("p.muted", {}, "This run has no messages.");
  const speakers = { user: "User", assistant: "Assistant", system: "System" };
  const turn = ({ role, tool, text, calls }) =>
    h(
      `li.${role in speakers ? role : "tool"}`,
      {},
      h("span.speaker", {}, tool ? `Result of ${tool}` : (speakers[role] ?? role)),
      text && h("p", {}, text),
      calls.map((made) => h("code", {}, `${made.name} ${JSON.stringify(made.arguments)}`)),
    );
  return h("ol.conversation", {}, messages.map(turn));
}
