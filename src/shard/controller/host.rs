//! Runs the controller's decisions one at a time, and commits their records to the metadata log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::io::sync::{Budget, Permit};
use crate::io::system;
use crate::metadata::controller::{Context, Standing};
use crate::metadata::{Image, Record};
use crate::protocol::balance::Plan;
use crate::protocol::{ApiError, ErrorCode};
use crate::quorum::Quorum;
use crate::quorum::log::MetadataLog;
use crate::shard::context::CoreContext;

/// Hosts the controller on the first core. It decides only while its node leads the quorum.
pub struct ControllerHost {
    core: Rc<CoreContext>,
    quorum: Rc<Quorum>,
    /// Held from the moment that a decision sees the image until its records are committed.
    deciding: Rc<Budget>,
    plan: RefCell<Plan>,
    is_closed: Cell<bool>,
}

impl ControllerHost {
    /// Joins in keeping the metadata log.
    pub fn start(core: Rc<CoreContext>, log: MetadataLog) -> Rc<Self> {
        assert_eq!(core.index, 0, "the first core hosts the controller");
        let peers = core.dialer().map(|dialer| (dialer.clone(), core.settings().voters.clone()));
        let quorum = Quorum::start(core.runtime.clone(), log, core.node.incarnation, peers);
        let (plan, is_closed) = Default::default();
        Rc::new(Self { core, quorum, deciding: Budget::new(1), plan, is_closed })
    }

    /// Gives later decisions the balancer's new plan.
    pub fn set_plan(&self, plan: Plan) {
        self.plan.replace(plan);
    }

    pub fn quorum(&self) -> &Quorum {
        &self.quorum
    }

    /// Decides as the controller, and gives the answer and whether its records are committed. After
    /// an error alone nothing has been decided.
    pub async fn decide<T>(
        &self,
        decide: impl FnOnce(&Image, &Context<'_>) -> (Vec<Record>, T),
    ) -> Result<(T, Result<(), ApiError>), ApiError> {
        let (quorum, _deciding) = (&self.quorum, self.pause().await);
        if self.is_closed() {
            return Err(ApiError::new(ErrorCode::NOT_CONTROLLER, "The broker is stopping."));
        }
        quorum.until_current().await?;
        let (records, answer) = with_context(
            &self.core,
            &quorum.image(),
            (&quorum.standing(), &self.plan.borrow()),
            decide,
        );
        match if records.is_empty() { Ok(()) } else { quorum.commit(&records).await } {
            Err(error) if error.code == ErrorCode::NOT_CONTROLLER => Err(error),
            committed => Ok((answer, committed)),
        }
    }

    /// Waits for the decision in progress. No other begins while the permit is held.
    pub async fn pause(&self) -> Permit {
        self.deciding.reserve(1).await
    }

    /// Refuses every later decision.
    pub fn close(&self) {
        self.is_closed.set(true);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }
}

/// Runs a function of the controller's, with what it needs to know of this node.
pub fn with_context<T>(
    core: &CoreContext,
    image: &Image,
    (quorum, plan): (&Standing, &Plan),
    decide: impl FnOnce(&Image, &Context<'_>) -> T,
) -> T {
    let context = Context {
        node_id: core.node_id(),
        failed_directories: &core.node.failed_directories(),
        quorum,
        plan,
        settings: image.effective_settings().settings(),
        new_id: &|| core.new_id(),
        new_key: &new_key,
    };
    decide(image, &context)
}

/// A new key for a cluster, from which its join token is derived.
pub fn new_key() -> [u8; 32] {
    let half = || system::secret().expect("the broker has had random numbers as it started");
    [half(), half()].as_flattened()[..32].try_into().expect("two secrets have enough bytes")
}
