//! `lanefuse train` on several ranks, under each launcher that the machine has.

mod faults;
mod results;
mod run;

use lanefuse_tests::cluster::{Cluster, clusters};
use lanefuse_tests::trial_with;
use libtest_mimic::Trial;

use self::run::Site;

type Test = (&'static str, fn(&Site));

macro_rules! tests {
    ($($test:path),* $(,)?) => { [$((stringify!($test), $test as fn(&Site))),*] };
}

fn main() {
    let tests: &[Test] = &tests![
        results::ranks_give_the_losses_of_one,
        results::shards_change_nothing_in_16_bits,
        results::a_checkpoint_resumes_on_other_ranks,
        results::rank_0_alone_speaks,
        faults::a_rank_that_is_lost_ends_the_others_and_the_checkpoint_stays_whole,
        faults::a_rank_that_never_arrives_is_given_up,
        faults::ranks_that_differ_are_refused,
        faults::a_fault_of_one_rank_is_told_once,
        faults::a_signal_to_one_rank_saves_the_run,
    ];
    let for_mpich = tests![faults::mpi_that_does_not_hear_its_launcher_is_refused];
    let mut trials = Vec::new();
    for (name, found) in clusters() {
        let own = if name == "mpich" { &for_mpich[..] } else { &[] };
        trials.extend(tests.iter().chain(own).map(|&(test, body)| {
            trial_with(format!("{name}::{test}"), name, &found, move |cluster: Cluster| {
                body(&Site::new(cluster));
                Ok(())
            })
        }));
    }
    trials.push(Trial::test("variables_without_a_launcher_are_refused", || {
        faults::variables_without_a_launcher_are_refused();
        Ok(())
    }));
    lanefuse_tests::run_one_by_one(trials)
}
