// A node-resque worker for resque-pool. node-resque handles no signals, so this does.
//
//   settings:
//     command: node worker.js
const { Worker } = require("node-resque");
const Redis = require("ioredis");

const jobs = require(process.env.JOBS || "./jobs");
const queues = process.env.QUEUES === "*" ? "*" : process.env.QUEUES.split(",");
const redis = new Redis(process.env.RESQUE_POOL_REDIS || process.env.REDIS_URL);
const connection = { redis, namespace: process.env.RESQUE_POOL_NAMESPACE || "resque" };

// Every change waits for the one before it, so signals may come in any order.
let worker = null;
let changes = Promise.resolve();
const then = (change) => {
  changes = changes.then(change).catch((error) => {
    console.error(error);
    process.exit(1);
  });
};

async function start() {
  if (worker) return;
  worker = new Worker({ connection, queues, timeout: 200 }, jobs);
  worker.on("error", (error) => console.error(error));
  await worker.connect();
  await worker.start();
}

async function finishJob() {
  if (worker) await worker.end();
  worker = null;
}

process.on("SIGQUIT", () => then(() => finishJob().then(() => process.exit(0))));
process.on("SIGUSR2", () => then(finishJob));
process.on("SIGCONT", () => then(start));
// A job can't be cut off on its own. The pool recovers it from Redis once this process is gone.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
process.on("SIGUSR1", () => worker && worker.working && process.exit(1));
then(start);
