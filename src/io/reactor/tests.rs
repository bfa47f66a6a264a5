use std::cell::Cell;
use std::io::{Read, Seek};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::io::mailbox::Mailbox;
use crate::io::{Core, Priority, Runtime, blocking, poll_gaps};

/// A lost wake-up would be a hang.
fn on_core<F: Future<Output = ()> + 'static>(test: impl FnOnce(Rc<Core>) -> F + Send + 'static) {
    let (cpu, (done, finished)) = (core_affinity::get_core_ids().unwrap()[0].id, mpsc::channel());
    let main = move |core| async move {
        test(core).await;
        done.send(()).map_err(std::io::Error::other)
    };
    let thread = Core::spawn("test".into(), cpu, main).unwrap();
    finished.recv_timeout(Duration::from_secs(120)).unwrap();
    thread.join().unwrap().unwrap();
}

#[test]
fn no_message_is_missed_whether_the_core_spins_or_sleeps() {
    const COUNT: u64 = 3000;
    let (mailbox, (answer, answered)) =
        (Arc::new(Mailbox::between_threads().unwrap()), mpsc::channel());
    let outside = mailbox.clone();
    std::thread::spawn(move || {
        for round in 0..COUNT {
            std::thread::sleep(Duration::from_micros(round % 3 * (round % 50)));
            outside.send(round);
            answered.recv().unwrap();
        }
    });
    on_core(|_| async move {
        for round in 0..COUNT {
            assert_eq!(mailbox.receive().await, round);
            answer.send(()).unwrap();
            assert_eq!(blocking(move || Ok(round)).await.unwrap(), round);
        }
    });
}

#[test]
fn a_task_that_never_waits_starves_neither_timers_nor_the_background() {
    on_core(|core| async move {
        let steps = Rc::new(Cell::new(0));
        let (counted, runtime) = (steps.clone(), core.clone());
        let busy = std::future::poll_fn(|context| {
            context.waker().wake_by_ref();
            std::task::Poll::Pending
        });
        let background = async move {
            loop {
                counted.update(|steps| steps + 1);
                runtime.yield_now().await;
            }
        };
        Runtime::spawn(&*core, Priority::Foreground, Box::pin(busy));
        Runtime::spawn(&*core, Priority::Background, Box::pin(background));
        while steps.get() < 10 {
            core.sleep(Duration::from_millis(1)).await;
        }
    });
}

#[test]
fn a_core_does_not_end_before_its_blocking_calls() {
    let (done, finished) = mpsc::channel();
    on_core(|core| async move {
        let call = blocking(move || {
            std::thread::sleep(Duration::from_millis(100));
            done.send(()).map_err(std::io::Error::other)
        });
        (&*core as &dyn Runtime).timeout(Duration::ZERO, call).await;
    });
    assert_eq!(finished.try_recv(), Ok(()));
}

#[test]
fn a_stall_is_counted_and_its_task_is_named() {
    on_core(|core| async move {
        let mut log = tempfile::tempfile().unwrap();
        let logger = tracing_subscriber::fmt().with_writer(log.try_clone().unwrap());
        let _logging =
            tracing::subscriber::set_default(logger.with_max_level(tracing::Level::DEBUG).finish());
        let stall = Box::pin(async { std::thread::sleep(Duration::from_millis(70)) });
        let ((), line) = (Runtime::spawn(&*core, Priority::Foreground, stall), line!());
        core.sleep(Duration::from_millis(200)).await;
        assert!(poll_gaps().counts[17..].iter().sum::<u64>() > 0, "{:?}", poll_gaps());
        let mut text = String::new();
        log.rewind().and_then(|()| log.read_to_string(&mut text)).unwrap();
        assert!(text.contains(&format!("{}:{line}:", file!())), "{text}");
    });
}
