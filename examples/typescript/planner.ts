// A planner that needs only the pool's URL and a token. `npm start` makes its types from /openapi.json.
//
//   npm install
//   POOL_TOKEN=... npm start -- ticket-7 find_order '{"order": 2}'

import createClient from "openapi-fetch";
import type { components, paths } from "./pool.js";

type Json = Record<string, unknown>;
type Problem = components["schemas"]["Problem"];

const [runId, tool, toolArguments = "{}"] = process.argv.slice(2);
if (!runId || !tool) throw new Error("Give a run's id, a tool and its arguments as JSON.");

const pool = createClient<paths>({
  baseUrl: process.env.POOL_URL ?? "http://127.0.0.1:8000",
  headers: { Authorization: `Bearer ${process.env.POOL_TOKEN}` },
});
const path = { run_id: runId };

/** Sends a request until the pool has room for it. Every request below is safe to send twice. */
async function ask<T>(send: () => Promise<{ data?: T; error?: Problem; response: Response }>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    const { data, error, response } = await send();
    if (data) return data;
    const seconds = Number(response.headers.get("Retry-After"));
    if (!seconds || attempt === 10) throw new Error(error?.detail ?? response.statusText);
    await new Promise((resolve) => setTimeout(resolve, seconds * attempt * 1000));
  }
}

/** A script in a model's place. For a real one, send `input` and `tools` to OpenAI's Responses API. */
async function model(input: Json[], tools: Json[]): Promise<{ status: string; output: Json[] }> {
  const last = input.at(-1);
  const text = `Of ${tools.length} tools, one said: ${last?.output}`;
  const item =
    last?.type === "function_call_output"
      ? { type: "message", role: "assistant", content: [{ type: "output_text", text }] }
      : { type: "function_call", call_id: "call-1", name: tool, arguments: toolArguments };
  return { status: "completed", output: [item] };
}

await ask(() => pool.PUT("/v1/runs/{run_id}", { params: { path }, body: { budget: { calls: 20 } } }));
const { tools } = await ask(() =>
  pool.GET("/v1/runs/{run_id}/tools", { params: { path, query: { format: "openai-responses" } } }),
);

const messages: Json[] = [{ role: "user", content: `Please use ${tool}.` }];
for (let turn = 1; turn <= 10; turn++) {
  const message = await model(messages, tools);
  messages.push(...message.output); // A real planner saves it now. After a crash it sends that, and nothing repeats.
  const execute = () => pool.POST("/v1/runs/{run_id}/turns", { params: { path }, body: { turn, message } });
  let answer = await ask(execute);
  while (answer.pending) answer = await ask(execute); // for an approval, say
  if (answer.calls.length === 0) break;
  messages.push(...answer.messages);
}

const { spent } = await ask(() => pool.POST("/v1/runs/{run_id}/close", { params: { path } }));
const said = messages.at(-1)?.content as { text: string }[] | undefined;
console.log(said?.[0]?.text);
console.log(`Calls spent: ${spent.calls}`);
