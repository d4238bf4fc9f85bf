// One process of BullMQ: `PORT create JOBS CRON` or `PORT run RECORD`.
const fs = require("node:fs");
const { Queue, Worker } = require("bullmq");

const [port, role, ...rest] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(port) };

async function create(jobs, pattern) {
  const queue = new Queue("bench", { connection });
  const opts = { removeOnComplete: true };
  for (let first = 0; first < jobs; first += 500) {
    const batch = Array.from({ length: Math.min(500, jobs - first) }, (_, index) => String(first + index));
    await Promise.all(batch.map((name) => queue.upsertJobScheduler(name, { pattern }, { name, opts })));
  }
  await queue.close();
}

function run(path) {
  const record = fs.openSync(path, "a");
  const buffer = Buffer.alloc(1 << 20);
  let used = 0;
  const flush = () => {
    fs.writeSync(record, buffer, 0, used);
    used = 0;
  };
  setInterval(flush, 50);
  const mark = async (job) => {
    // A scheduler's job has the id `repeat:NAME:INSTANT`.
    const instantMs = Number(job.id.split(":")[2]);
    const latenessUs = Math.round((performance.timeOrigin + performance.now() - instantMs) * 1000);
    used = buffer.writeBigInt64LE(BigInt(instantMs), used);
    used = buffer.writeUInt32LE(Number(job.name), used);
    used = buffer.writeInt32LE(latenessUs, used);
    if (used === buffer.length) flush();
  };
  new Worker("bench", mark, { connection, concurrency: 100 });
}

if (role === "create") create(Number(rest[0]), rest[1]);
else run(rest[0]);
