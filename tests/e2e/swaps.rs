//! Promotions that replace every instance at once.
