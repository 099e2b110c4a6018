// The Node side of the tests' app.
const fs = require("fs");
const path = require("path");

function note(kind, label) {
  const event = { kind, label, pid: process.pid, worker: process.pid, node: true };
  fs.appendFileSync(process.env.LEDGER, JSON.stringify(event) + "\n");
}

module.exports = {
  Note: { perform: async (label) => note("done", label) },
  Hold: {
    perform: async (label) => {
      note("start", label);
      const release = path.join(path.dirname(process.env.LEDGER), `release-${label}`);
      while (!fs.existsSync(release)) await new Promise((wake) => setTimeout(wake, 5));
      note("done", label);
    },
  },
};
