// BullMQ on Redis and graphile-worker on Postgres as peers. benches/src/peers.rs describes the
// command line.
import { setTimeout as sleep } from "node:timers/promises";

const [verb, url] = process.argv.slice(2);
const count = Number(process.argv[4]);
const micros = () => Math.round((performance.timeOrigin + performance.now()) * 1000);
let first;
let sum = 0;

function noOp([n, sent]) {
  first ??= performance.now();
  sum += n;
  if (n === 0) console.log("latency", micros() - sent);
}

async function bullmq() {
  const { Queue, Worker } = await import("bullmq");
  const connection = { host: new URL(url).hostname, port: new URL(url).port };
  const queue = new Queue("peer", { connection });
  await queue.waitUntilReady();
  return {
    one: (data) => queue.add("no_op", data),
    many: (all) => queue.addBulk(all.map((data) => ({ name: "no_op", data }))),
    work: () => new Worker("peer", async (job) => noOp(job.data), { connection, concurrency: 500 }),
    isDone: async () => (await queue.getCompletedCount()) === count,
  };
}

async function graphile() {
  const { Logger, makeWorkerUtils, run } = await import("graphile-worker");
  const common = { connectionString: url, logger: new Logger(() => () => {}) };
  const utils = await makeWorkerUtils(common);
  await utils.migrate();
  const batching = { localQueue: { size: 2000 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
  const preset = { worker: { concurrentJobs: 100, ...batching } };
  const left = "SELECT FROM graphile_worker._private_jobs LIMIT 1";
  return {
    one: (data) => utils.addJob("no_op", data),
    many: (all) => utils.addJobs(all.map((payload) => ({ identifier: "no_op", payload }))),
    work: () => run({ ...common, preset, noHandleSignals: true, taskList: { no_op: noOp } }),
    isDone: async () => (await utils.withPgClient((client) => client.query(left))).rowCount === 0,
  };
}

const peer = await (url.startsWith("redis") ? bullmq() : graphile());
const tasks = Array.from({ length: count }, (_, at) => [at + 1, at + 1]);
const report = (since) => console.log(`sum ${sum}\nseconds ${(performance.now() - since) / 1000}`);
const started = performance.now();
if (verb === "bulk") {
  for (let at = 0; at < count; at += 1000) await peer.many(tasks.slice(at, at + 1000));
  report(started);
} else if (verb === "single") {
  for (const task of tasks) await peer.one(task);
  report(started);
} else if (verb === "ping") {
  for (let n = 0; n < count; n++) {
    await peer.one([0, micros()]);
    await sleep(10 + ((n * 7) % 23));
  }
} else {
  await peer.work();
  console.log("ready");
  while (verb === "work" || sum < (count * (count + 1)) / 2 || !(await peer.isDone())) {
    await sleep(verb === "work" ? 1000 : 2);
  }
  report(first);
}
process.exit(0);
