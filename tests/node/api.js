// Usage: node api.js PORT CODE. Runs CODE with a node-resque `queue`, and prints its value.
const { Queue } = require("node-resque");

(async () => {
  const queue = new Queue({ connection: { host: "127.0.0.1", port: Number(process.argv[2]) } }, {});
  await queue.connect();
  console.log(JSON.stringify((await eval(`(async () => { ${process.argv[3]} })()`)) ?? null));
  await queue.end();
})();
