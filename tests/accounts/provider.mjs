// An authorization server on oidc-provider, with a consent page, an API and some controls for tests.
// Refresh tokens rotate, and one that is used twice revokes its grant.
//
//     node provider.mjs PATH_OF_OIDC_PROVIDER PORT REDIRECT_URL SECONDS_THAT_A_TOKEN_LASTS

import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const [library, port, redirectUrl, seconds] = process.argv.slice(2);
const { default: Provider } = await import(library);
const SCOPES = ["events", "notes", "notes.write"];
const settings = { seconds: Number(seconds), down: false, slow_ms: 0, refuses: false };
const users = {}; // by name: {refreshes, revoked, unanswered}
const noted = (name) => (users[name] ??= { refreshes: 0, revoked: 0, unanswered: 0 });
const stored = new Map();
const issued = [];

// The library's own store forgets all but a thousand things.
class Store {
  constructor(kind) { this.kind = kind; }
  async upsert(id, payload) {
    stored.set(`${this.kind} ${id}`, payload);
    if (this.kind === "Session") stored.set(`uid ${payload.uid}`, payload);
    if (this.kind.endsWith("Token")) issued.push(id);
  }
  async find(id) { return stored.get(`${this.kind} ${id}`); }
  async findByUid(uid) { return stored.get(`uid ${uid}`); }
  async consume(id) { (await this.find(id)).consumed = Math.floor(Date.now() / 1000); }
  async destroy(id) {
    if (this.kind === "Grant" && stored.has(`Grant ${id}`)) noted(stored.get(`Grant ${id}`).accountId).revoked += 1;
    stored.delete(`${this.kind} ${id}`);
  }
  async revokeByGrantId() {} // a token counts only while its grant is there
}

const provider = new Provider(`http://127.0.0.1:${port}/oauth`, {
  adapter: Store,
  clients: [{
    client_id: "app", client_secret: "the app's secret", redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
  }],
  scopes: SCOPES,
  clockTolerance: 0,
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  expiresWithSession: () => false,
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  ttl: { AccessToken: () => settings.seconds, Grant: 3600, Interaction: 3600, RefreshToken: 3600, Session: 3600 },
  interactions: { url: (_, interaction) => `/consent/${interaction.uid}` },
  renderError: (context, error) => { context.body = JSON.stringify(error); },
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: SCOPES.join(" "), accessTokenFormat: "opaque" }) },
  },
});
provider.use(async (context, next) => {
  if (settings.down && context.path === "/token") return void (context.status = 503);
  await next();
  if (context.oidc?.params?.grant_type !== "refresh_token" || context.status !== 200) return;
  noted(context.oidc.account.accountId).refreshes += 1;
  await sleep(settings.slow_ms); // the old token is spent, and the new one has not arrived
  if (context.req.socket.destroyed) noted(context.oidc.account.accountId).unanswered += 1;
});
const oauth = provider.callback();

async function consent(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end(`<form method="post"><label>Name <input name="name"></label>
      <button>Allow</button> <button name="declines" value="yes">Decline</button></form>`);
  }
  const form = new URLSearchParams(await text(request));
  if (form.has("declines")) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId: form.get("name"), clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId: form.get("name") }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

async function me(request, response) {
  const token = await provider.AccessToken.find(request.headers.authorization?.replace("Bearer ", "") || "none");
  const isGood = token && stored.has(`Grant ${token.grantId}`) && !settings.refuses;
  response.writeHead(isGood ? 200 : 401, { "Content-Type": "application/json" });
  response.end(JSON.stringify(isGood ? { user: token.accountId, scope: token.scope, audience: token.aud } : {}));
}

// Takes settings, and `forget`: the kind of thing to delete for `user`.
async function control(request, response) {
  const { forget, user, tokens, ...changes } = JSON.parse(await text(request));
  Object.assign(settings, changes);
  for (const [key, thing] of forget ? stored : []) {
    if (key.startsWith(`${forget} `) && thing.accountId === user) stored.delete(key);
  }
  response.end(JSON.stringify(tokens ? issued : users));
}

createServer((request, response) => {
  const own = { consent, me, control }[request.url.split(/[/?]/)[1]];
  if (own) return own(request, response).catch((error) => response.writeHead(500).end(String(error)));
  [request.originalUrl, request.url] = [request.url, request.url.replace("/oauth/", "/")];
  return oauth(request, response);
}).listen(Number(port), "127.0.0.1");
