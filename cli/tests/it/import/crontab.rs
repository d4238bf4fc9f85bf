use sched_core::job::{Command, Misfire, OnLeaseLoss, Overlap};

use super::{Imported, fires, import, on_windows, printed, refusal, sample};

fn crontab(options: &str, text: &str) -> Imported {
    import(&format!("crontab --timezone UTC {options}"), &[("tab", text)])
}

#[test]
fn a_users_crontab_keeps_its_meaning() {
    let imported = crontab("", &sample("user.crontab"));
    let expected = [
        (
            "poll-sensors",
            "03-01 00:10:00, 03-01 00:20:00, 03-01 00:30:00",
            "$HOME/bin/poll-sensors >> $HOME/log/poll.log 2>&1",
        ),
        (
            "tar",
            "03-01 02:30:00, 03-02 02:30:00, 03-03 02:30:00",
            "tar czf /srv/backup/orchard-$(date +%Y%m%d).tgz /srv/orchard",
        ),
        (
            "mail",
            "03-01 09:00:00, 03-08 09:00:00, 03-15 09:00:00",
            "mail -s \"Weekly check\" crew@example.com",
        ),
        ("invoice", "03-01 04:15:00, 03-05 04:15:00, 03-12 04:15:00", "/opt/orchard/bin/invoice --draft"),
        (
            "audit",
            "07-04 22:00:00, 07-11 22:00:00, 07-18 22:00:00",
            "/opt/orchard/bin/audit # twice-yearly season",
        ),
        ("sync", "03-01 07:05:00, 03-01 09:05:00, 03-01 11:05:00", "cd /srv/orchard && MODE=fast ./sync.sh"),
        (
            "rotate",
            "03-01 23:00:00, 03-02 23:00:00, 03-03 23:00:00",
            "/opt/orchard/bin/rotate --title \"$REPORT_TITLE\"",
        ),
    ];
    for (name, instants, line) in expected {
        let job = imported.job(name);
        assert_eq!(fires(job), instants, "{name}");
        assert_eq!(
            job.command.as_deref(),
            Some(&Command::Args(["/bin/bash", "-c", line].map(String::from).into()))
        );
        let environment = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("REPORT_TITLE", "Daily orchard report"),
            ("SHELL", "/bin/bash"),
        ];
        assert_eq!(job.env.iter().collect::<Vec<_>>(), environment);
        let input = (name == "mail").then_some("Hello crew,\n\nPlease test the pumps.\n");
        assert_eq!(job.stdin.as_deref().map(String::as_str), input);
        assert_eq!(job.workdir.as_deref().map(String::as_str), Some("~"));
        let policies = (job.overlap, job.misfire, job.failover, job.on_lease_loss);
        assert_eq!(policies, (Overlap::Allow, Misfire::Skip, false, OnLeaseLoss::Continue));
    }
    assert_eq!(
        [imported.job("audit").labels.get("mailto"), imported.job("sync").labels.get("mailto")],
        [Some("mira@example.com"), None]
    );
    imported.assert_reports(&["unsupported  tab:23", "@reboot", "0 exact, 7 changed, 1 unsupported"]);
}

#[test]
fn a_system_crontab_names_users() {
    let text = sample("cron.d-orchard");
    let imported = crontab("--system --smtp smtp://mail --mail-from jobs@example.com", &text);
    let expected = [
        ("expire", "root", "03-01 00:09:00, 03-01 00:39:00, 03-01 01:09:00"),
        ("sample", "orchard", "03-01 00:05:00, 03-01 00:15:00, 03-01 00:25:00"),
        ("scrub", "root", "03-07 00:57:00, 03-14 00:57:00, 03-21 00:57:00"),
        ("spray-plan", "orchard", "03-01 06:00:00, 03-15 06:00:00, 03-29 06:00:00"),
        ("psql", "orchard", "03-01 17:00:00, 03-02 17:00:00, 03-03 17:00:00"),
        ("snapshot", "backup", "03-01 16:00:00, 03-02 16:00:00, 03-03 16:00:00"),
        ("digest", "orchard", "03-06 16:00:00, 03-13 16:00:00, 03-20 16:00:00"),
    ];
    let [channel] = &imported.file.channels[..] else { panic!("{}", imported.text) };
    assert_eq!(channel.email.as_ref().unwrap().to, ["ops@example.com", "oncall@example.com"]);
    for (name, user, instants) in expected {
        let job = imported.job(name);
        assert_eq!((job.user.as_deref().unwrap().as_str(), fires(job).as_str()), (user, instants));
        assert_eq!(job.alert.as_ref().unwrap().to, Some(vec![channel.name.to_string()]));
    }
    imported.assert_reports(&["`schedctl worker run --user backup --user orchard --user root` as root"]);
    let psql = imported.job("psql");
    assert_eq!(psql.command.as_deref(), Some(&Command::Shell("psql orchard".into())));
    assert_eq!(psql.stdin.as_deref().unwrap(), "VACUUM ANALYZE;\n");
    assert!(
        refusal("crontab", &[("tab", &text)])
            .contains("tab:6: a user's name follows the schedule; give --system")
    );
}

#[test]
fn names_and_jobs_survive_windows_and_edits_to_other_lines() {
    let text = sample("user.crontab");
    let clean = crontab("", &text).file.jobs;
    assert_eq!(crontab("", &on_windows(&text)).file.jobs, clean);
    assert_eq!(crontab("", &format!("1 1 * * * tar cf other\n{text}")).file.jobs[1..], clean);
    let twice = crontab("", "@daily run\n@daily run\n").file.jobs;
    assert_eq!(*twice[1].name, format!("{}-2", twice[0].name));
}

#[test]
fn the_same_line_on_two_machines_makes_two_jobs() {
    let [web, db] = ["--app web", "--app db"].map(|app| crontab(app, "@daily logrotate\n"));
    assert_ne!(web.job("logrotate").name, db.job("logrotate").name);
    web.assert_reports(&["`schedctl worker run --app web` as the crontab's owner"]);
}

#[test]
fn variables_stay_text() {
    let imported = crontab("", "A = ' ${env:HOME} $B '\n* * * * * printf '[\\%s]' \"$A\"");
    assert_eq!(imported.file.jobs[0].env.get("A"), Some(" $${env:HOME} $B "));
    assert_eq!(printed(&imported.file.jobs[0], 0), "[ ${env:HOME} $B ]");
}

#[test]
fn every_odd_line_is_accounted_for() {
    let imported = crontab(
        "",
        "*/90 * * * * long\n0 0 30 2 * never\n61 * * * * bad\nprose\nCRON_TZ=Mars\n@daily lost\n",
    );
    assert_eq!(fires(imported.job("long")), "03-01 01:00:00, 03-01 02:00:00, 03-01 03:00:00");
    assert!(!imported.job("never").has_schedule());
    imported.assert_reports(&[
        "`*/90` is longer",
        "never fires",
        "tab:3",
        "tab:4",
        "tab:6",
        "2 changed, 3 unsupported",
    ]);
    assert!(refusal("crontab", &[("tab", "# nothing\n")]).contains("no job was imported"));
}

#[test]
fn no_password_is_copied_or_shown() {
    let text = "PGPASSWORD=hunter2\nDB=postgres://me:hunter2@db/x\nTOKEN_FILE=/etc/token\n\
                @daily psql --password-file=/p --token=\"$(cat $TOKEN_FILE)\"\n\
                @daily mysqldump -uroot -phunter2 shop\n@daily API_TOKEN='hunter2' sync\n\
                @daily curl -u me:hunter2 https://x\n@daily curl https://x/?a=1&token=hunter2\n\
                @daily push --password hunter2\n@daily post%{\"password\": \"hunter2\"}\n";
    let imported = crontab("", text);
    assert!(!imported.text.contains("hunter2") && !imported.report.contains("hunter2"), "{}", imported.text);
    let environment =
        [("DB", "${env:DB}"), ("PGPASSWORD", "${env:PGPASSWORD}"), ("TOKEN_FILE", "/etc/token")];
    assert_eq!(imported.job("psql").env.iter().collect::<Vec<_>>(), environment);
    imported.assert_reports(&["--expose-env PGPASSWORD", "1 changed, 6 unsupported"]);
    assert_eq!(crontab("--keep-secrets", text).file.jobs.len(), 7);
}

#[test]
fn options_arrange_a_cut_over() {
    let imported =
        import("crontab --paused --starts 2027-03-03 --app web -n ops -o json", &[("tab", "@daily run")]);
    let job = imported.job("run");
    assert!(imported.text.starts_with('{'));
    assert_eq!((job.timezone.name(), &*job.app, &*job.namespace), ("Asia/Tokyo", "web", "ops"));
    assert_eq!((job.paused, job.labels.get("cutover")), (Some(true), Some("resume")));
    assert_eq!(fires(job), "03-02 15:00:00, 03-03 15:00:00, 03-04 15:00:00");
    imported.assert_reports(&["Asia/Tokyo (this machine's zone", "1 exact"]);
}
