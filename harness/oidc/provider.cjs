// The npm package oidc-provider on loopback. Any password will do, and all but "guest" have both roles.
"use strict";

const { createServer } = require("node:http");
const { once } = require("node:events");
const { pathToFileURL } = require("node:url");

const [installed] = process.argv.slice(2);
const page = (body) => `<!doctype html><title>Provider</title><link rel="icon" href="data:,">${body}`;

(async () => {
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider", { paths: [installed] })));
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${server.address().port}`;
  console.log(issuer);
  // The client's address is known only once it has been started with ours.
  const client = String(await once(process.stdin, "data")).trim();
  process.stdin.on("end", () => process.exit());

  // Its own pages load a font from the internet, so these stand in for them.
  const provider = new Provider(issuer, {
    clients: [{ client_id: "labcards", client_secret: "a-test-secret", redirect_uris: [`${client}/sign-in/callback`] }],
    claims: { openid: ["sub"], profile: ["preferred_username", "roles"] },
    conformIdTokenClaims: false,
    cookies: { keys: ["a-test-key"] },
    features: {
      devInteractions: { enabled: false },
      rpInitiatedLogout: {
        logoutSource: (context, form) => {
          context.body = page(`${form}<button form="op.logoutForm" name="logout" value="yes">Yes, sign me out</button>`);
        },
        postLogoutSuccessSource: (context) => (context.body = page("<h1>Signed out of the provider</h1>")),
      },
    },
    renderError: (context, error) => (context.body = page(`<h1>${error.error}</h1>`)),
    findAccount: (_, id) => ({
      accountId: id,
      claims: () => ({ sub: id, preferred_username: id, roles: id === "guest" ? [] : ["labcards-worklist", "labcards-monitoring"] }),
    }),
    async loadExistingGrant({ oidc }) {
      const grant = new oidc.provider.Grant({ clientId: oidc.client.clientId, accountId: oidc.session.accountId });
      grant.addOIDCScope("openid profile");
      await grant.save();
      return grant;
    },
  });
  const answer = provider.callback();
  server.on("request", (request, response) => {
    const url = new URL(request.url, issuer);
    const accountId = url.searchParams.get("login");
    if (!url.pathname.startsWith("/interaction/")) return answer(request, response);
    if (accountId) return provider.interactionFinished(request, response, { login: { accountId } }).catch(() => response.end("Too late"));
    response.setHeader("Content-Type", "text/html");
    response.end(page("<form><label>User name <input name=login></label><button>Log in</button></form>"));
  });
  console.log("ready");
})();
