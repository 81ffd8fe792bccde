//! A request's destination and an allow-list entry each have one spelling, and an entry allows only what it names.
//!
//! The input is an entry, a method and a request target, parted by spaces.
#![no_main]

use napbox_config::allow_list::{AllowList, Rule};
use napbox_config::destination::{Destination, Host};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [entry, method, target] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else { return };
    let rule = entry.parse::<Rule>().ok();
    if let Some(rule) = &rule {
        assert_eq!(rule.to_string().parse().as_ref(), Ok(rule));
    }
    let (Ok(method), Ok(target)) = (method.parse(), target.parse()) else { return };
    let Ok(destination) = Destination::of_request(&method, &target) else { return };

    // This text goes into a request to the operator's proxy, the log and a hint.
    let spelled = destination.to_string();
    assert!(spelled.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte)));
    assert_eq!(Host::parse_with_port(&spelled), Some((destination.host.clone(), Some(destination.port))));
    if let Some(rule) = rule.filter(|rule| AllowList(vec![rule.clone()]).allows(&destination)) {
        let names = |text: String| match rule.to_string().strip_prefix('*') {
            Some(ending) => text.ends_with(ending),
            None => text == rule.to_string(),
        };
        assert!(names(spelled) || names(destination.host.to_string()));
    }
});
