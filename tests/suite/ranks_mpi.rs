//! Collectives and failures under the real mpirun.

use std::time::Duration;

use crate::ranks::{disagreements, every_collective, pattern, rank_1_fails, splits};
use crate::support::{Job, temporary};

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn collectives_work_and_disagreements_are_errors() {
    let job = Job::new(|group| {
        assert_eq!(group.size(), 3);
        every_collective(group).and_then(|()| disagreements(group)).and_then(|()| splits(group))
    });
    job.run(3, temporary().path(), "").succeeded();
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn a_rank_that_fails_ends_the_job_and_is_named() {
    let job = Job::new(|group| {
        if group.rank() == 1 && Job::case() == "kill" {
            std::process::Command::new("sh").args(["-c", &format!("kill -9 {}", std::process::id())]).status()?;
        }
        rank_1_fails(group, &Job::case(), Duration::from_secs(3600))
    });
    for (way, cause) in
        [("panic", "out of cheese"), ("error", "out of cheese"), ("sleep", "stalled"), ("leave", "the end of the job")]
    {
        job.run(3, temporary().path(), way).failed(&["rank 1", cause]);
    }
    // These are the launcher's words, and MPICH's names the process and not its rank.
    job.run(3, temporary().path(), "kill").failed(&["signal 9"]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn an_error_ends_the_job_while_the_others_are_busy() {
    let job = Job::new(|group| {
        anyhow::ensure!(group.rank() != 1, "out of cheese");
        std::thread::sleep(Duration::from_secs(3600));
        Ok(())
    });
    job.run(3, temporary().path(), "").failed(&["error on rank 1: out of cheese"]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn a_gather_of_over_2_gib_is_intact() {
    const LEN: usize = (1 << 31) + 12_345;
    let job = Job::new(|group| {
        if let Some(parts) = group.gather_bytes(&pattern(1, group.rank() * LEN), 0)? {
            let block = pattern(1, 251 << 10);
            assert_eq!((parts[0].len(), parts[1].len()), (0, LEN));
            assert!(parts[1].chunks(block.len()).all(|piece| piece == &block[..piece.len()]));
        }
        Ok(())
    });
    job.with_huge_pages().run(2, temporary().path(), "").succeeded();
}
