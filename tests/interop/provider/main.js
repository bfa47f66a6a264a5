// An OpenID provider on the port in its argument. It prints a token for each line of
// {"header": ..., "claims": ...}, and "ready" once it listens.
const readline = require("node:readline");
const { OAuth2Server } = require("oauth2-mock-server");

const CLAIMS = { sub: "shop", aud: "brokers" };

async function main() {
  const [host, port] = process.argv[2].split(":");
  const server = new OAuth2Server();
  server.issuer.url = `http://${host}:${port}`;
  await server.issuer.keys.generate(process.argv[3]);
  server.service.on("beforeTokenSigning", (token) => Object.assign(token.payload, CLAIMS));
  await server.start(Number(port), host);
  console.log("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const wanted = JSON.parse(line);
    const scopesOrTransform = (header, payload) => {
      Object.assign(header, wanted.header);
      Object.assign(payload, CLAIMS, wanted.claims);
    };
    console.log(await server.issuer.buildToken({ scopesOrTransform }));
  }
  process.exit();
}

main();
