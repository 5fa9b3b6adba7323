// An oidc-provider whose access tokens are signed JSON Web Tokens. provider.go passes the settings.
import { randomUUID } from "node:crypto";
import Provider from "oidc-provider";

const settings = JSON.parse(process.env.PROVIDER);
const resource = "urn:example:kafka";

const clients = [{
  client_id: settings.clientId,
  client_secret: settings.clientSecret,
  grant_types: ["client_credentials"],
  response_types: [],
  redirect_uris: [],
}];
if (settings.redirectUrls) {
  clients.push({ client_id: settings.consoleId, client_secret: settings.consoleSecret, redirect_uris: settings.redirectUrls });
}

const provider = new Provider(settings.url, {
  clients,
  jwks: { keys: [settings.key] },
  cookies: { keys: [randomUUID()] },
  pkce: { required: () => true },
  ttl: { AccessToken: settings.lifetime, ClientCredentials: settings.lifetime, IdToken: settings.lifetime },
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      defaultResource: () => resource,
      useGrantedResource: () => true,
      getResourceServerInfo: () => ({ audience: settings.audience, scope: "kafka", accessTokenFormat: "jwt" }),
    },
  },
  // Whatever is asked for is granted, as in a company's own issuer.
  async loadExistingGrant(ctx) {
    const grant = new provider.Grant({ clientId: ctx.oidc.client.clientId, accountId: ctx.oidc.session.accountId });
    grant.addOIDCScope(ctx.oidc.params.scope);
    grant.addResourceScope(resource, "kafka");
    await grant.save();
    return grant;
  },
  fetch: () => Promise.reject(new Error("the provider asks no other server")),
});

// The pages would have a browser load a font from the internet.
provider.use(async (ctx, next) => {
  await next();
  if (typeof ctx.body === "string") {
    ctx.body = ctx.body.replace(/@import url\([^)]*\);?/g, "");
  }
});
provider.on("server_error", (_, error) => console.error(error));

const { hostname, port } = new URL(settings.url);
provider.listen(Number(port), hostname);
