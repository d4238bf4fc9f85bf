//! The API's words for states, reasons and causes: each one's colour, and its Chinese.

const WORDS: &[(&str, &str, &str)] = &[
    ("waiting", "wait", "等待中"),
    ("running", "busy", "运行中"),
    ("succeeded", "good", "成功"),
    ("failed", "bad", "失败"),
    ("cancelled", "idle", "已取消"),
    ("skipped", "idle", "已跳过"),
    ("missed", "warn", "已错过"),
    ("lost", "bad", "丢失"),
    ("timed out", "bad", "超时"),
    ("abandoned", "bad", "已放弃"),
    ("error", "bad", "出错"),
    ("requested", "idle", "手动取消"),
    ("replaced", "idle", "被新运行替换"),
    ("job deleted", "idle", "任务已删除"),
    ("overlap", "idle", "上次运行未结束"),
    ("misfire", "warn", "错过触发"),
    ("not started", "warn", "未能按时开始"),
    ("queue full", "warn", "队列已满"),
    ("join given up", "idle", "汇合已放弃"),
    ("restored", "idle", "从备份恢复"),
    ("params too large", "bad", "参数过大"),
    ("scheduled", "idle", "定时"),
    ("manual", "idle", "手动"),
    ("event", "idle", "事件"),
    ("parent", "idle", "上游任务"),
    ("backfill", "idle", "补跑"),
    ("failover", "idle", "故障转移"),
    ("retry", "idle", "重试"),
    ("opened", "idle", "已创建"),
    ("started", "busy", "已开始"),
    ("ended", "idle", "已结束"),
    ("active", "good", "正常"),
    ("paused", "warn", "已暂停"),
    ("finished", "idle", "已完结"),
    ("failing", "bad", "异常"),
    ("file", "idle", "文件"),
    ("worker", "idle", "执行器"),
    ("api", "idle", "API"),
    ("drained", "warn", "已排空"),
    ("stopping", "warn", "停止中"),
    ("disconnected", "bad", "连接中断"),
    ("leader", "busy", "主节点"),
    ("follower", "good", "从节点"),
    ("candidate", "warn", "候选节点"),
    ("learner", "wait", "同步中"),
    ("unreachable", "bad", "不可达"),
    ("no worker", "warn", "无可用执行器"),
    ("no success", "warn", "长时间未成功"),
    ("admin", "idle", "管理员"),
    ("operator", "idle", "操作员"),
    ("viewer", "idle", "只读用户"),
];

/// The style sheet's class for the word's colour.
pub fn tone(word: &str) -> &'static str {
    WORDS.iter().find(|entry| entry.0 == word).map_or("idle", |entry| entry.1)
}

pub fn chinese(word: &str) -> &str {
    WORDS.iter().find(|entry| entry.0 == word).map_or(word, |entry| entry.2)
}

#[cfg(test)]
mod tests {
    use sched_core::model::{Cause, Outcome, Reason, RunState, Source};

    #[test]
    fn every_word_of_the_model_has_its_chinese() {
        let words = (RunState::ALL.iter().map(|one| one.as_str()))
            .chain(Reason::ALL.iter().map(|one| one.as_str()))
            .chain(Cause::ALL.iter().map(|one| one.as_str()))
            .chain(Outcome::ALL.iter().map(|one| one.as_str()))
            .chain(Source::ALL.iter().map(|one| one.as_str()));
        for word in words.filter(|word| !word.is_empty()) {
            assert_ne!(super::chinese(word), word);
        }
    }
}
