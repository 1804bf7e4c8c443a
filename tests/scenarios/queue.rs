//! Queueing of calls that exceed the upstream concurrency limits.

use std::time::Duration;

use metafront::record;
use metafront::thrift::Message;
use metafront_test_support::fake_metastore::Stage;
use tokio::task::JoinHandle;

use crate::fixture::*;

fn spawn_call_as(fixture: &Fixture, user: &str) -> JoinHandle<Option<Message>> {
    let (client, user) = (fixture.proxy.connect_client(), user.to_owned());
    tokio::spawn(
        async move { client.with_user(&user).await.try_call("getName", record! {}).await.ok() },
    )
}

#[tokio::test(start_paused = true)]
async fn calls_of_many_users_stay_within_max_connections() {
    let fixture = Fixture::new("upstream.max_connections = 5").await;
    fixture.hms.set_fault_injector(|_, _, _| Some(Duration::from_millis(3)));
    let initial_count = fixture.hms.count_open_connections().0;
    for call in Vec::from_iter(
        (0..300).map(|index| spawn_call_as(&fixture, &format!("user{}", index % 40))),
    ) {
        assert!(call.await.unwrap().is_some());
    }
    assert_eq!(fixture.hms.count_open_connections().1, initial_count + 5);
}

#[tokio::test(start_paused = true)]
async fn burst_from_one_user_does_not_starve_another() {
    let fixture = Fixture::new("upstream = { max_connections = 1, max_queue = 50 }").await;
    let breakpoint = fixture.hms.set_breakpoint("getName", Stage::Received);
    let burst = Vec::from_iter((0..100).map(|_| spawn_call_as(&fixture, "crawler")));
    wait_until_idle().await;
    let other_call = spawn_call_as(&fixture, "ann");
    wait_until_idle().await;
    assert_eq!(burst.iter().filter(|call| call.is_finished()).count(), 50);
    assert_eq!(fixture.proxy.get_metric("limit_refusals_total upstream.max_queue"), 50);
    breakpoint.release();
    assert!(other_call.await.unwrap().is_some());
    let received = fixture.hms.get_calls("getName");
    assert!(
        received.iter().take(3).any(|received| received.session.user.as_deref() == Some("ann"))
    );
}

#[tokio::test(start_paused = true)]
async fn heavy_calls_queue_without_blocking_light_calls() {
    let mut fixture = Fixture::new("cache.mode = 'off'\nupstream.max_heavy_calls = 1").await;
    let breakpoint = fixture.hms.set_breakpoint("get_partitions", Stage::Received);
    let listings =
        [(); 3].map(|()| fixture.spawn_call("get_partitions", build_list_partitions_args()));
    advance_seconds(90).await;
    assert_eq!(
        (fixture.hms.count_calls("get_partitions"), fixture.proxy.get_metric("queued_calls")),
        (1, 2)
    );
    fixture.client.call_ok("get_partitions", record! { 1: "sales", 2: "orders", 3: 10i16 }).await;
    fixture.get_owner().await;
    breakpoint.release();
    for listing in listings {
        assert!(listing.await.unwrap().unwrap().is_success());
    }
}

#[tokio::test(start_paused = true)]
async fn hits_bypass_saturated_pool_and_queued_call_times_out() {
    let mut fixture = Fixture::with_members(1, "upstream.max_connections = 1", |hms| {
        hms.enable_notification_log()
    })
    .await;
    fixture.get_owner().await;
    let _breakpoint = fixture.hms.set_breakpoint("getName", Stage::Received);
    let [_running, queued] = [(); 2].map(|()| fixture.spawn_call("getName", record! {}));
    advance_seconds(290).await;
    fixture.get_owner().await;
    assert!(!queued.is_finished());
    assert!(queued.await.unwrap().is_none());
    assert_eq!(fixture.proxy.get_metric("queued_calls"), 0);
}
