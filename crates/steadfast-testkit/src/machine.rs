//! Shares the machine's cores between the tests of one program.
//!
//! A test that sends calls at a steady rate on the real clock measures nothing while its neighbours take the cores. So
//! it runs alone, and every test that starts a process or takes a port waits for it.

use std::cell::OnceCell;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio_util::either::Either;

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    /// Each test has a thread of its own, so its turn ends when the test does.
    static TURN: OnceCell<Either<RwLockReadGuard<'static, ()>, RwLockWriteGuard<'static, ()>>> = const { OnceCell::new() };
}

/// Waits until no test runs alone, and lets none do so until this test has ended.
pub fn share_the_machine() {
    TURN.with(|turn| {
        turn.get_or_init(|| Either::Left(MACHINE.read()));
    });
}

/// Waits for the tests under way, and lets no other begin until this test has ended. Call it first.
pub fn run_alone() {
    TURN.with(|turn| {
        let turn = turn.get_or_init(|| Either::Right(MACHINE.write()));
        assert!(matches!(turn, Either::Right(_)), "call run_alone before the test starts a process or takes a port");
    });
}
