// The queue's peers. Each fills its queue, and prints how many jobs a second it drains with a handler that does nothing.
// Usage: drain.cjs graphile-worker|pg-boss DATABASE_URL JOBS

const { setTimeout: sleep } = require("node:timers/promises");

const [peer, connectionString, count] = process.argv.slice(2);
const jobs = Number(count);
const BATCH = 500;

/** @returns {Promise<number>} the milliseconds that it took */
async function graphileWorker() {
  const { Logger, makeWorkerUtils, run } = require("graphile-worker");
  const logger = new Logger(() => () => {});
  const utils = await makeWorkerUtils({ connectionString, logger });
  await utils.migrate();
  /** @type {(sql: string) => Promise<{ rowCount: number | null }>} */
  const query = (sql) => utils.withPgClient((client) => client.query(sql));
  await utils.addJobs(Array.from({ length: jobs }, () => ({ identifier: "nothing", payload: {} })));
  await query("ANALYZE");

  let [handled, start] = [0, 0];
  const nothing = () => {
    start ||= performance.now();
    handled += 1;
  };
  const worker = { localQueue: { size: BATCH }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
  await run({ connectionString, logger, concurrency: 24, taskList: { nothing }, preset: { worker } });
  const isLeft = async () => handled < jobs || (await query("SELECT 1 FROM graphile_worker.jobs LIMIT 1")).rowCount;
  while (await isLeft()) await sleep(5);
  return performance.now() - start;
}

/** It fetches in a loop, since `work` would rest between batches. @returns {Promise<number>} */
async function pgBoss() {
  const { PgBoss } = require("pg-boss");
  const boss = await new PgBoss(connectionString).start();
  await boss.createQueue("nothing");
  await boss.insert("nothing", Array.from({ length: jobs }, () => ({ data: {} })));
  await boss.getDb().executeSql("ANALYZE");

  let handled = 0;
  const work = async () => {
    for (let batch; (batch = await boss.fetch("nothing", { batchSize: BATCH, priority: false })).length > 0; ) {
      await boss.complete("nothing", batch.map((job) => job.id));
      handled += batch.length;
    }
  };
  const start = performance.now();
  await Promise.all([work(), work()]);
  if (handled !== jobs) throw new Error(`${handled} of ${jobs} jobs are done`);
  return performance.now() - start;
}

(peer === "pg-boss" ? pgBoss() : graphileWorker()).then((ms) => {
  console.log((jobs / ms) * 1000);
  process.exit();
});
