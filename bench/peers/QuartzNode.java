import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.sql.DriverManager;
import java.time.Instant;
import java.util.Date;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.quartz.*;
import org.quartz.impl.StdSchedulerFactory;

/** One JVM of a Quartz cluster: `URL tables`, `URL create JOBS CRON START_MS` or `URL run RECORD`. */
public class QuartzNode {
    private static FileOutputStream record;

    /** Writes each start at once, since the failover workload kills the JVM. */
    public static class Mark implements Job {
        @Override
        public void execute(JobExecutionContext context) throws JobExecutionException {
            Instant now = Instant.now();
            long instantMs = context.getScheduledFireTime().getTime();
            long latenessUs = now.getEpochSecond() * 1_000_000 + now.getNano() / 1000 - instantMs * 1000;
            int job = Integer.parseInt(context.getJobDetail().getKey().getName());
            ByteBuffer entry = ByteBuffer.allocate(16).order(ByteOrder.LITTLE_ENDIAN);
            try {
                record.write(entry.putLong(instantMs).putInt(job).putInt((int) latenessUs).array());
            } catch (IOException error) {
                throw new JobExecutionException(error);
            }
        }
    }

    public static void main(String[] args) throws Exception {
        switch (args[1]) {
            case "tables" -> tables(args[0]);
            case "create" -> create(scheduler(args[0]), Integer.parseInt(args[2]), args[3], Long.parseLong(args[4]));
            default -> {
                record = new FileOutputStream(args[2], true);
                scheduler(args[0]).start();
                System.out.println("started");
            }
        }
    }

    private static void tables(String url) throws Exception {
        try (var connection = DriverManager.getConnection(url);
                var script = Job.class.getResourceAsStream("/org/quartz/impl/jdbcjobstore/tables_postgres.sql")) {
            connection.createStatement().execute(new String(script.readAllBytes()));
        }
    }

    private static void create(Scheduler scheduler, int jobs, String cron, long startMs) throws Exception {
        Map<JobDetail, Set<? extends Trigger>> all = new HashMap<>();
        for (int job = 0; job < jobs; job++) {
            Trigger trigger = TriggerBuilder.newTrigger().withIdentity("" + job).startAt(new Date(startMs))
                    .withSchedule(CronScheduleBuilder.cronSchedule(cron)).build();
            all.put(JobBuilder.newJob(Mark.class).withIdentity("" + job).build(), Set.of(trigger));
        }
        scheduler.scheduleJobs(all, false);
        scheduler.shutdown();
    }

    private static Scheduler scheduler(String url) throws SchedulerException {
        Properties settings = new Properties();
        String[][] pairs = {
            {"scheduler.instanceId", "node" + ProcessHandle.current().pid()},
            {"scheduler.batchTriggerAcquisitionMaxCount", "50"},
            // Jobs made by another JVM are seen only when this wait ends.
            {"scheduler.idleWaitTime", "1000"},
            {"threadPool.threadCount", "50"},
            {"jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX"},
            {"jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate"},
            {"jobStore.isClustered", "true"},
            // Without it, batches fire some instants twice.
            {"jobStore.acquireTriggersWithinLock", "true"},
            {"jobStore.dataSource", "jobs"},
            {"dataSource.jobs.provider", "hikaricp"},
            {"dataSource.jobs.driver", "org.postgresql.Driver"},
            {"dataSource.jobs.URL", url},
            {"dataSource.jobs.user", "bench"},
            {"dataSource.jobs.maxConnections", "25"},
        };
        for (String[] pair : pairs) {
            settings.setProperty("org.quartz." + pair[0], pair[1]);
        }
        return new StdSchedulerFactory(settings).getScheduler();
    }
}
