//! The service names that Nomad fills in only when a job is submitted, which is too late for
//! `check`. The job that Nomad stores is the same either way.

use serde_json::Value;

use crate::plan::adopt::service_name;

pub(super) fn fill_in(mut job: Value) -> Value {
    let name = |of: &Value| of["Name"].as_str().unwrap_or_default().to_owned();
    let job_name = job["Name"].as_str().or(job["ID"].as_str());
    let job_name = job_name.unwrap_or_default().to_owned();
    for group in list(&mut job, "TaskGroups") {
        let group_name = name(group);
        for service in list(group, "Services") {
            rename(service, &[&job_name, &group_name]);
        }
        for task in list(group, "Tasks") {
            let task_name = name(task);
            for service in list(task, "Services") {
                rename(service, &[&job_name, &group_name, &task_name]);
            }
        }
    }
    job
}

fn rename(service: &mut Value, owners: &[&str]) {
    let Some(service) = service.as_object_mut() else {
        return;
    };
    // Nomad takes keys in any letter case.
    let key = service.keys().find(|key| key.eq_ignore_ascii_case("name"));
    let name = service
        .entry(key.cloned().unwrap_or("Name".into()))
        .or_insert(Value::Null);
    if name.is_null() || name.is_string() {
        *name = service_name(name.as_str().unwrap_or_default(), owners).into();
    }
}

fn list<'a>(holder: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    holder
        .get_mut(key)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}
