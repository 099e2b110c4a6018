<?php

namespace App;

use Illuminate\Database\Eloquent\Model;

class Purchase extends Model
{
    public $timestamps = false;
    protected $table = 'laravel_purchases';
    protected $guarded = [];
    protected $casts = ['day' => 'datetime'];
}
