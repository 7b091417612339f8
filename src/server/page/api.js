// Requests to the server. The paths are relative, so that the page works behind a path prefix.
import { askForKey, keyHeaders } from "./key.js";

const STATE_TIMEOUT_MS = 10_000;

// `options` is called for each try, since a wait for the key must not use up a timeout.
async function request(path, options) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...keyHeaders() };
    const response = await fetch(path, { headers, ...options() }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    const body = await response.json().catch(() => null); // A proxy's refusal need not be JSON.
    if (response.status !== 401) throw new Error(body?.error?.message ?? `HTTP error ${response.status}.`);
    await askForKey();
  }
}

export async function fetchState() {
  return (await request("page/state", () => ({ signal: AbortSignal.timeout(STATE_TIMEOUT_MS) }))).json();
}

// Yields a chat completion's chunks. Throws if the stream reports an error, or is cut off.
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true });
  const response = await request("v1/chat/completions", () => ({ method: "POST", body, signal }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection was lost.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      const data = line.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
