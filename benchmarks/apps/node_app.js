const fs = require("fs");
const Redis = require("ioredis");
const { Worker } = require("node-resque");

const done = fs.openSync(process.env.DONE, "a");
const jobs = { tiny: { perform: async () => fs.writeSync(done, ".") } };
const connection = { redis: new Redis(process.env.REDIS_URL) };
const worker = new Worker({ connection, queues: ["q"] }, jobs);
worker.connect().then(() => worker.start());
