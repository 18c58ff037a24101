//! The main release, over each shape of job: provider, driver, network and kind of service.
