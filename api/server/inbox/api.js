// Talks to the service. Paths are relative, so the page works wherever the service is mounted.

const TOKEN = `toolweave-token:${location.pathname}`;

export const token = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

export function keepToken(value, forGood = false) {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
  if (value) (forGood ? localStorage : sessionStorage).setItem(TOKEN, value);
}

// JavaScript would round a long number, and a person must see and approve the exact one.
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && JSON.rawJSON && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value,
  );

export const toNumber = (value) => Number(value?.rawJSON ?? value);

export async function send(path, { body, signal } = {}) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  const options = { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers, signal };
  const response = await fetch(path, options).catch((error) => {
    throw signal?.aborted ? error : new Error("The service cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signed-out"));
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `The service answered ${response.status}.`), problem);
}

export const call = async (path, options) => parse(await (await send(path, options)).text());

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

// Repeats `work` until the page is left, and says so while it fails.
export async function keepUp(signal, work, pause = 2000) {
  const trouble = document.getElementById("trouble");
  while (!signal.aborted) {
    try {
      await work();
      trouble.hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      trouble.textContent = error.message;
      trouble.hidden = false;
    }
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? pause * 5 : pause));
  }
}
