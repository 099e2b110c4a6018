<?php

return [
    'name' => 'Shop',
    'env' => 'production',
    'timezone' => 'UTC',
    'locale' => 'en',
    'fallback_locale' => 'en',
    'providers' => Illuminate\Support\ServiceProvider::defaultProviders()->toArray(),
];
