// Serves each NAME.geojson of a folder, read anew for every request, at /files/rest/services/NAME/FeatureServer/0.
const fs = require("node:fs");
const path = require("node:path");
const Koop = require("@koopjs/koop-core");

const [folder, port] = process.argv.slice(2);

class Model {
  async getData(request) {
    return JSON.parse(fs.readFileSync(path.join(folder, `${path.basename(request.params.id)}.geojson`)));
  }
}

const koop = new Koop({ logLevel: "error" });
koop.register({ type: "provider", name: "files", version: "1.0.0", Model });
koop.server.listen(Number(port), "127.0.0.1", () => console.log("listening"));
